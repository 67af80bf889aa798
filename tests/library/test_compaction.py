"""A fresh message survives compaction, whatever the order of the capabilities."""

import asyncio
from dataclasses import dataclass

import pytest
from pydantic_ai.capabilities import AbstractCapability, CompactionResult, ProcessHistory
from pydantic_ai.messages import CompactionPart, ModelRequest, UserPromptPart

from midrun import MessageQueue, MessageQueueCapability, SteerInjection, run_with_queue
from tests.support.scripted import Gate, Script, agent_with, call, user_texts


@dataclass
class Compactor(AbstractCapability):
    """Replaces everything with a summary before each request."""

    gate: Gate

    async def before_model_request(self, ctx, request_context):
        ctx.request_compaction()
        return request_context

    async def compact_history(self, ctx, request):
        await self.gate()
        part = CompactionPart(content="summary")
        return CompactionResult(messages=[ModelRequest([part])], part=part, handler="test")


def processor(gate):
    async def summarise(messages):
        await gate()
        return [ModelRequest([UserPromptPart("summary")])]

    return ProcessHistory(summarise)


def times_seen(model, text):
    return [sum(text in seen for seen in request) for request in model.seen]


@pytest.fixture(params=[Compactor, processor])
def compactor(request):
    return request.param


@pytest.fixture(params=[list, lambda both: both[::-1]], ids=["ours first", "ours last"])
def ordered(request):
    return request.param


def open_gate():
    gate = Gate()
    gate.open()
    return gate


async def test_a_steer_sent_while_the_compactor_is_blocked_arrives_once(compactor, ordered):
    queue, gate = MessageQueue(), Gate()
    model = Script(call("work"), call("work"), call("work"), call("work"))
    agent = agent_with(model, capabilities=ordered([MessageQueueCapability(queue), compactor(gate)]))
    run = asyncio.create_task(agent.run("go"))
    await gate.arrival()
    sent = await queue.steer("word for word")
    gate.open()
    await run
    assert times_seen(model, "[steering] word for word") in ([1, 0, 0, 0, 0], [0, 1, 0, 0, 0])
    assert (await queue.get(sent.id)).attempts == 1


@pytest.mark.parametrize("kind", ["steer", "follow_up"])
async def test_a_message_at_the_end_of_a_run_survives_into_the_history(compactor, ordered, kind):
    queue = MessageQueue()
    model = Script(["first", lambda _: getattr(queue, kind)("fresh")])
    agent = agent_with(model, capabilities=ordered([MessageQueueCapability(queue), compactor(open_gate())]))
    result = await run_with_queue(agent, "go", queue=queue)
    assert times_seen(model, "fresh") == [0, 1]
    assert sum("fresh" in text for text in user_texts(result.all_messages())) == 1


async def test_a_hosts_steer_survives_too(compactor, ordered):
    waiting = [["fresh"], []]
    model = Script()
    capabilities = ordered([SteerInjection(drain=lambda: waiting.pop(0)), compactor(open_gate())])
    result = await agent_with(model, capabilities=capabilities).run("go")
    assert times_seen(model, "fresh") == [1]
    assert user_texts(result.all_messages()).count("fresh") == 1


async def test_a_dropped_follow_up_is_put_back_ahead_of_the_steer_that_survived(ordered):
    queue, model = MessageQueue(), Script()

    async def summarise(messages):
        return [ModelRequest([UserPromptPart("summary")])]

    class SteerTheSecondTurn(AbstractCapability):
        async def before_run(self, ctx):
            if model.requests:
                await queue.steer("second")

    await queue.follow_up("first")
    agent = agent_with(model, capabilities=ordered([ProcessHistory(summarise), SteerTheSecondTurn()]))
    result = await run_with_queue(agent, "go", queue=queue)
    assert model.seen[-1] == user_texts(result.all_messages()) == ["summary", "first", "[steering] second"]
