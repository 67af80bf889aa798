import dataclasses
import logging

from pydantic_ai import BinaryContent

from midrun import SteerInjection
from tests.support.scripted import Script, agent_with, call, outline, user_texts


def drain_of(*batches):
    batches = list(batches)
    return lambda: batches.pop(0) if batches else []


def test_it_is_a_dataclass_that_no_spec_can_name():
    assert dataclasses.is_dataclass(SteerInjection) and SteerInjection.get_serialization_name() is None


async def test_each_item_is_one_unlabelled_request_that_stays(caplog):
    mirrored, model = [], Script(call("work"), call("work"))
    injection = SteerInjection(drain=drain_of([], ["one", " ", "two\x1b[2J"]), mirror=mirrored.append)
    with caplog.at_level(logging.INFO, "midrun"):
        result = await agent_with(model, instructions="be brief", capabilities=[injection]).run("go")
    assert outline(model.requests[2])[2:5] == ["result: worked", "user: one", "user: two\x1b[2J"]
    assert [(m.parts[0].content, m.instructions) for m in result.all_messages()[3:5]] == [
        ("one", "be brief"),
        ("two\x1b[2J", "be brief"),
    ]
    assert [user_texts(requests) for requests in mirrored] == [["one", "two\x1b[2J"]]
    assert caplog.messages == ["injected steer: one", "injected steer: two\\x1b[2J"]


async def test_async_callbacks_work_and_a_failed_resolve_keeps_the_text():
    async def drain():
        return ["see this", "broken"]

    async def resolve(text):
        if text == "broken":
            raise OSError("unreadable")
        return [text, BinaryContent(b"png", media_type="image/png")]

    model = Script()
    await agent_with(model, capabilities=[SteerInjection(drain, resolve=resolve)]).run("go")
    assert model.seen == [["go", "see this<file>", "broken"]]


async def test_a_subagent_that_shares_it_drains_nothing():
    injection, child_model = SteerInjection(drain_of([], ["for the parent"])), Script()

    async def delegate():
        return (await agent_with(child_model, capabilities=[injection]).run("child")).output

    result = await agent_with(Script(call("delegate")), {"delegate": delegate}, capabilities=[injection]).run("go")
    assert child_model.seen == [["child"]]
    assert user_texts(result.all_messages()) == ["go", "for the parent"]
