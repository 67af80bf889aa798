"""Steering an ordinary agent run."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    CancellationToken,
    DeferredToolRequests,
    ModelRetry,
    RunCancelled,
    UsageLimits,
    capture_run_messages,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter

from midrun import MessageQueue, MessageQueueCapability
from tests.support.scripted import Gate, Script, agent_with, call, outline, user_texts


@pytest.fixture
def queue():
    return MessageQueue()


def steered(queue, model, tools=None, **options):
    return agent_with(model, tools, capabilities=[MessageQueueCapability(queue=queue)], **options)


async def by_run(agent):
    return (await agent.run("go")).all_messages()


async def by_run_sync(agent):
    return (await asyncio.to_thread(agent.run_sync, "go")).all_messages()


async def by_iter(agent):
    async with agent.iter("go") as run:
        async for _ in run:
            pass
    return run.result.all_messages()


async def by_events(agent):
    async with agent.run_stream_events("go") as events:
        return [event async for event in events][-1].result.all_messages()


async def by_stream(agent):
    async with agent.run_stream("go") as result:
        await result.get_output()
    return result.all_messages()


@pytest.mark.parametrize("run", [by_run, by_run_sync, by_iter, by_events, by_stream])
async def test_a_steer_reaches_the_next_request_and_stays(queue, run):
    sent = []

    async def send():
        sent.append(await queue.steer("left"))
        await queue.follow_up("not on a plain run")
        return "sent"

    model = Script(call("send"), call("work"))
    history = await run(steered(queue, model, {"send": send}))
    expected = ["user: go", "call: send", "result: sent", "user: [steering] left", "call: work", "result: worked"]
    assert outline(model.requests[1]) == expected[:4]
    assert outline(model.requests[2]) == expected
    reloaded = ModelMessagesTypeAdapter.validate_json(ModelMessagesTypeAdapter.dump_json(history))
    assert outline(reloaded) == [*expected, "text: done"]
    delivered = await queue.get(sent[0].id)
    assert (delivered.state, delivered.request, delivered.run_id) == ("delivered", 2, history[-1].run_id)
    assert queue.pending_count() == (0, 1)


@pytest.mark.parametrize("run", [by_run, by_run_sync, by_iter, by_events])
async def test_a_steer_during_the_final_answer_gets_one_more_request(queue, run):
    model = Script(["first", lambda _: queue.steer("late")], "second")
    assert outline(await run(steered(queue, model))) == [
        "user: go",
        "text: first",
        "user: [steering] late",
        "text: second",
    ]
    assert await queue.pending() == []


async def test_under_run_stream_a_late_steer_stays_queued(queue):
    early = await queue.steer("early")
    history = await by_stream(steered(queue, Script(["first", lambda _: queue.steer("late")])))
    assert user_texts(history) == ["go", "[steering] early"]
    assert (await queue.get(early.id)).state == "delivered"
    assert [(m.content, m.state, m.attempts) for m in await queue.pending()] == [("late", "queued", 0)]


async def test_a_late_steer_reopens_structured_output(queue):
    class Answer(BaseModel):
        value: int

    model = Script([call("final_result", value=1), lambda _: queue.steer("two")], call("final_result", value=2))
    assert (await steered(queue, model, output_type=Answer).run("go")).output.value == 2


async def test_a_late_steer_does_not_cost_the_answer_at_the_request_limit(queue):
    agent = steered(queue, Script(["first", lambda _: queue.steer("late")]))
    assert (await agent.run("go", usage_limits=UsageLimits(request_limit=1))).output == "first"
    assert queue.pending_count() == (1, 0)


async def test_two_steers_during_one_tool_go_in_order(queue):
    async def send():
        await queue.steer("A")
        await queue.steer("B")

    model = Script(call("send"))
    await steered(queue, model, {"send": send}).run("go")
    assert model.seen == [["go"], ["go", "[steering] A"], ["go", "[steering] A", "[steering] B"]]


async def test_a_steer_waits_for_the_whole_tool_batch(queue):
    fast, slow = Gate("fast"), Gate("slow")
    fast.open()
    model = Script([call("fast"), call("slow")])
    run = asyncio.create_task(steered(queue, model, {"fast": fast, "slow": slow}).run("go"))
    await slow.arrival()
    await queue.steer("now", interrupt=True)  # On a plain run it is an ordinary steer.
    slow.open()
    await run
    assert outline(model.requests[1])[3:] == ["result: fast", "result: slow", "user: [steering] now"]


async def test_calls_that_are_streaming_in_all_run_first(queue):
    model = Script([call("work"), lambda _: queue.steer("hm"), call("work"), call("work")])
    await by_events(steered(queue, model))
    assert outline(model.requests[1])[4:] == [*["result: worked"] * 3, "user: [steering] hm"]


async def test_instructions_are_on_the_steered_request(queue):
    model = Script(["first", lambda _: queue.steer("late")])
    agent = steered(queue, model, instructions=["static", lambda: "dynamic"])
    await queue.steer("early")
    await agent.run("go")
    assert [request[-1].instructions for request in model.requests] == ["static\n\ndynamic"] * 2


async def test_an_image_alone_settles_under_its_own_id(queue):
    image = BinaryContent(b"png", media_type="image/png")
    sent = await queue.steer([image])
    history = await by_run(steered(queue, Script()))
    assert image in history[1].parts[0].content
    assert (await queue.get(sent.id)).state == "delivered"


@pytest.mark.parametrize("how", ["task", "token"])
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_cancelled_request_gives_no_receipt(queue, how, streamed):
    hang, token = Gate(), CancellationToken()
    agent = steered(queue, Script(call("send"), ["half", hang]), {"send": lambda: _send(queue)})
    options = {"event_stream_handler": _consume} if streamed else {}

    async def run():
        try:
            await agent.run("go", cancellation_token=token, **options)
        except (RunCancelled, asyncio.CancelledError) as error:
            return RunCancelled.from_cancellation(error).all_messages()

    task = asyncio.create_task(run())
    await hang.arrival()
    task.cancel() if how == "task" else token.cancel()
    history = await task
    assert outline(history) == ["user: go", "call: send", "result: sent"]
    (waiting,) = await queue.pending()
    assert waiting.state == "queued" and "Cancelled" in waiting.error
    result = await agent.run(message_history=history)
    assert user_texts(result.all_messages()) == ["go", "[steering] left"]


async def _send(queue):
    await queue.steer("left")
    return "sent"


async def _consume(ctx, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_failed_request_puts_its_steer_back_ahead_of_later_ones(queue, streamed):
    first = await queue.steer("first")
    await queue.steer("second")
    agent = steered(queue, Script(["half", RuntimeError("overloaded")]))
    with capture_run_messages() as history, pytest.raises(RuntimeError):
        await agent.run("go", event_stream_handler=_consume if streamed else None)
    assert outline(history) == ["user: go"]
    assert (await queue.get(first.id)).error == "RuntimeError: overloaded"
    assert user_texts(await by_run(agent)) == ["go", "[steering] first", "[steering] second"]


async def test_a_host_that_kept_the_failed_request_does_not_get_it_twice(queue):
    await queue.steer("kept", "all")
    model = Script(RuntimeError())
    agent = steered(queue, model)
    with pytest.raises(RuntimeError):
        await agent.run("go")
    await queue.steer("new", "all")
    result = await agent.run("again", message_history=model.requests[0])
    assert user_texts(result.all_messages()) == ["go", "[steering] kept", "again", "[steering] new"]
    assert await queue.pending() == []


async def test_a_rejected_answer_does_not_repeat_the_steer(queue):
    agent = steered(queue, Script("bad", "good"))

    @agent.output_validator
    def check(output: str) -> str:
        if output == "bad":
            raise ModelRetry("again")
        return output

    await queue.steer("once")
    assert user_texts(await by_run(agent)).count("[steering] once") == 1


async def test_a_steer_does_not_answer_an_approval(queue):
    model = Script([call("deploy"), lambda _: queue.steer("yes")])
    agent = steered(queue, model, output_type=[str, DeferredToolRequests])
    agent.tool_plain(name="deploy", requires_approval=True)(lambda: "deployed")
    paused = await agent.run("go")
    assert [message.attempts for message in await queue.pending()] == [0]
    answers = paused.output.build_results(approve_all=True)
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
    assert outline(model.requests[1])[2:] == ["result: deployed", "user: [steering] yes"]


async def test_only_the_parent_reads_a_shared_queue(queue):
    child_model = Script([call("work"), lambda _: queue.steer("for the parent")])
    child = steered(queue, child_model)

    async def delegate():
        await child.run("child one")
        return (await child.run("child two")).output

    history = await by_run(steered(queue, Script(call("delegate")), {"delegate": delegate}))
    assert child_model.seen == [["child one"], ["child one"], ["child two"]]
    assert user_texts(history) == ["go", "[steering] for the parent"]


async def test_a_second_run_takes_nothing_even_after_the_first_ends(queue):
    first, second = Gate("first"), Gate(call("work"))
    runs = [asyncio.create_task(by_run(steered(queue, Script(first))))]
    await first.arrival()
    runs.append(asyncio.create_task(by_run(steered(queue, Script(second)))))
    await second.arrival()
    first.open()
    await runs[0]
    await queue.steer("for the next owner")
    second.open()
    assert user_texts(await runs[1]) == ["go"]
    assert user_texts(await by_run(steered(queue, Script()))) == ["go", "[steering] for the next owner"]


async def test_leaving_an_iteration_early_frees_the_queue(queue):
    await queue.steer("unread")
    agent = steered(queue, Script(["part", Gate()]))
    async with agent.run_stream("go") as result:
        async for _ in result.stream_text(debounce_by=None):
            break
    assert [message.state for message in await queue.pending()] == ["queued"]
    assert user_texts(await by_run(agent)) == ["go", "[steering] unread"]


def test_one_queue_serves_one_event_loop_after_another(queue):
    agent = Agent(Script(), capabilities=[MessageQueueCapability(queue)])
    for text in "ab":
        queue.steer_sync(text)
        assert user_texts(asyncio.run(by_run(agent))) == ["go", f"[steering] {text}"]
