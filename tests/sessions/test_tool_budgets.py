"""The harness's `ToolBudgets` holds for a whole turn. The matrix has it through restarts and approvals."""

import pytest
from pydantic_ai_harness.tool_budgets import ToolBudgets

from midrun import MessageQueue, Session, run_with_queue
from tests.support.scripted import Script, agent_with, call


@pytest.mark.parametrize("in_a_session", [False, True])
async def test_a_tool_budget_holds_past_a_late_steer_and_starts_again_with_a_follow_up(in_a_session):
    async def steer_and_follow_up(_):
        send = session.send if in_a_session else lambda text, mode: getattr(queue, mode)(text)
        await send("and again", mode="steer"), await send("a new task", mode="follow_up")

    queue, paid = MessageQueue(), []
    model = Script(call("pay", n=1), ["paid", steer_and_follow_up], call("pay", n=2), "refused", call("pay", n=3))
    agent = agent_with(model, capabilities=[ToolBudgets(per_tool={"pay": 1})])
    agent.tool_plain(name="pay")(lambda n: paid.append(n))
    if in_a_session:
        async with Session(agent) as session:
            await session.send("go")
            await session.wait_idle()
    else:
        await run_with_queue(agent, "go", queue=queue)
    assert paid == [1, 3]
