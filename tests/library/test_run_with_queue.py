import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import (
    CancellationToken,
    Conversation,
    DeferredToolRequests,
    FunctionToolResultEvent,
    RunCancelled,
    RunTimedOut,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.conversation_store import InMemoryConversationStore

from midrun import MessageQueue, MessageQueueCapability, run_with_queue
from tests.support.scripted import Gate, Script, agent_with, call, outline, user_texts


@pytest.fixture
def queue():
    return MessageQueue()


@pytest.mark.parametrize("installed", [False, True])
async def test_each_follow_up_batch_gets_a_turn_after_any_steers(queue, installed):
    await queue.follow_up("one")
    await queue.follow_up("two", "all", {"source": "jira"})
    await queue.follow_up("three", "all")
    model = Script(["first", lambda _: queue.steer("steer")])
    agent = agent_with(model, capabilities=[MessageQueueCapability(queue)] * installed)
    result = await run_with_queue(agent, "go", deps=None, queue=queue, run_id="mine")
    assert [seen[-1] for seen in model.seen] == ["go", "[steering] steer", "one", "[follow-up via jira] two\n\nthree"]
    assert user_texts(result.all_messages()) == model.seen[-1]
    assert result.usage.requests == 4 and await queue.pending() == []


async def test_limits_span_all_turns_and_lose_nothing(queue):
    for text in "abc":
        await queue.follow_up(text)
    with pytest.raises(UsageLimitExceeded):
        await run_with_queue(agent_with(Script()), "go", queue=queue, usage_limits=UsageLimits(request_limit=2))
    assert [(m.content, m.state) for m in await queue.pending()] == [("b", "queued"), ("c", "queued")]


async def test_a_timeout_is_not_mistaken_for_an_interrupt(queue):
    await queue.follow_up("slow")
    with pytest.raises(RunTimedOut):
        await run_with_queue(agent_with(Script(then=Gate())), "go", queue=queue, timeout=0.05)
    assert queue.pending_count() == (0, 1)


async def test_an_approval_pause_leaves_the_queue_untouched(queue):
    waiting = await queue.follow_up("then commit")
    agent = agent_with(Script(call("deploy")), output_type=[str, DeferredToolRequests])
    agent.tool_plain(name="deploy", requires_approval=True)(lambda: "deployed")
    paused = await run_with_queue(agent, "go", queue=queue)
    assert await queue.pending() == [waiting]
    answers = paused.output.build_results(approve_all=True)
    result = await run_with_queue(
        agent, None, queue=queue, message_history=paused.all_messages(), deferred_tool_results=answers
    )
    assert outline(result.all_messages())[2:] == ["result: deployed", "text: done", "user: then commit", "text: done"]


async def test_an_interrupt_ends_running_tools_and_keeps_finished_results(queue):
    slow, fast_finished = Gate(), asyncio.Event()
    model = Script([call("work"), call("slow")])

    async def listen(ctx, events):
        async for event in events:
            if isinstance(event, FunctionToolResultEvent):
                fast_finished.set()

    agent = agent_with(model, {"slow": slow})
    run = asyncio.create_task(run_with_queue(agent, "go", queue=queue, event_stream_handler=listen))
    await slow.arrival()
    await fast_finished.wait()
    await queue.steer("earlier")
    await asyncio.to_thread(queue.steer_sync, "stop", interrupt=True)
    result = await run
    assert outline(model.requests[1])[3:] == [
        "result: worked",
        "interrupted: slow",
        "user: [steering] earlier",
        "user: [steering] stop",
    ]
    assert len(model.requests) == 2 and slow.passes == 1 and result.usage.requests == 2


async def test_an_interrupt_ends_the_model_call_and_repeats_nothing(queue):
    hang = Gate()
    first = await queue.follow_up("follow-up")
    model = Script("answer", hang)
    run = asyncio.create_task(run_with_queue(agent_with(model), "go", queue=queue))
    await hang.arrival()
    await queue.steer("stop", interrupt=True)
    result = await run
    assert user_texts(result.all_messages()) == model.seen[-1] == ["go", "follow-up", "[steering] stop"]
    assert (await queue.get(first.id)).state == "delivered"


async def test_the_callers_own_cancel_still_cancels(queue):
    slow, token = Gate(), CancellationToken()
    agent = agent_with(Script(call("slow")), {"slow": slow})
    run = asyncio.create_task(run_with_queue(agent, "go", queue=queue, cancellation_token=token))
    await slow.arrival()
    await queue.steer("stop", interrupt=True)
    token.cancel()
    with pytest.raises(RunCancelled):
        await run
    assert [message.state for message in await queue.pending()] == ["queued"]


async def test_a_conversation_carries_through_interrupts_into_its_store(queue):
    store, slow = InMemoryConversationStore(), Gate()
    agent = agent_with(Script("hello", call("slow")), {"slow": slow})
    await store.save(await agent.run("hi", conversation=Conversation(conversation_id="c")))
    await queue.follow_up("last")
    run = asyncio.create_task(run_with_queue(agent, "go", queue=queue, conversation=await store.load("c")))
    await slow.arrival()
    await queue.steer("stop", interrupt=True)
    await store.save(await run)
    assert user_texts((await store.load("c")).messages) == ["hi", "go", "[steering] stop", "last"]


@pytest.mark.parametrize("prefix", ["midrun", "pydantic_deep"])
async def test_the_enclosing_span_counts_deliveries_without_their_text(prefix):
    queue = MessageQueue(telemetry_prefix=prefix)
    await queue.steer("secret")
    await queue.steer("secret", metadata={"source": "slack"})
    await queue.follow_up("secret", metadata={"source": "jira"})
    with TracerProvider().get_tracer("test").start_as_current_span("job") as span:
        await run_with_queue(agent_with(Script()), "go", queue=queue)
    assert dict(span.attributes) == {
        f"{prefix}.message_queue.steering.count": 2,
        f"{prefix}.message_queue.steering.sources": ("local", "slack"),
        f"{prefix}.message_queue.follow_up.count": 1,
        f"{prefix}.message_queue.follow_up.sources": ("jira",),
    }
