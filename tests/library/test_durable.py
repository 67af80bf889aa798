"""A durable engine would replay a run without its steers, so it is refused."""

import pytest
from dbos import DBOS
from pydantic_ai import Agent, UserError
from pydantic_ai.durable_exec.dbos import DBOSDurability

from midrun import MessageQueue, MessageQueueCapability, SteerInjection, run_with_queue
from tests.support.scripted import Script


@pytest.fixture
def dbos(tmp_path):
    DBOS(config={"name": "test", "system_database_url": f"sqlite:///{tmp_path}/dbos.db", "run_admin_server": False})
    yield
    DBOS.destroy(destroy_registry=True)


@pytest.mark.parametrize("capability", [MessageQueueCapability(MessageQueue()), SteerInjection(list)])
def test_a_durable_agent_refuses_the_capability(dbos, capability):
    with pytest.raises(UserError, match=r"does not support durable execution with DBOS.*replay"):
        Agent(Script(), name="durable", capabilities=[capability, DBOSDurability()])


async def test_run_with_queue_is_refused_inside_a_workflow(dbos):
    queue = MessageQueue()
    await queue.steer("kept")
    agent = Agent(Script(), name="durable", capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def workflow():
        await run_with_queue(agent, "go", queue=queue)

    DBOS.launch()
    with pytest.raises(UserError, match="does not support durable execution"):
        await workflow()
    assert queue.pending_count() == (1, 0)
