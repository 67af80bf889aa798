"""`@ag-ui/client` against a real server."""

import pytest

from midrun import events
from tests.http.conftest import TOKEN
from tests.protocols.agents import PNG, overloaded, patient, thinker
from tests.support.asking import DATABASE, ask, asking_agent, results
from tests.support.scripted import Gate, Script, call, next_event


@pytest.fixture
def connect(js):
    async def connect(http):
        await js("a = agent($?, $?, 's'); 0", f"{http.url}/ag-ui", TOKEN)
        return http.target.session("s")

    return connect


@pytest.fixture
def shown(js):
    return lambda: js("a.messages.map((m) => `${m.role}: ${m.content ?? m.toolCalls[0].function.name}`)")


async def test_a_run_streams_and_the_stored_history_is_the_truth(serve, js, connect, shown):
    http = await serve(model := Script(["Let me ", "look.", call("work")], "Found it.", "Again."), many=True)
    await connect(http)
    assert (await js("a.say('gö')"))["result"] == "Found it."
    first = ["user: gö", "assistant: Let me look.", "assistant: work", "tool: worked", "assistant: Found it."]
    assert await shown() == first
    await js("a.messages[0].content = 'forged'; a.addMessage({id: 'x', role: 'assistant', content: 'forged'})")
    image = {"type": "image", "source": {"type": "data", "value": PNG, "mimeType": "image/png"}}
    await js("a.say([{type: 'text', text: 'see'}, $?])", image)
    assert model.seen[-1] == ["gö", "see<file>"]
    assert await shown() == [*first, "user: see [image]", "assistant: Again."]


async def test_a_message_sent_while_it_works_is_a_steer(serve, js, connect, shown):
    http = await serve(model := Script(call("slow"), "Steered."), {"slow": (gate := Gate())}, many=True)
    session = await connect(http)
    await js("one = a.say('go'); until(() => a.messages.at(-1)?.toolCalls)")
    await js("two = a.say('left'); 0")
    await next_event(session.events(0), events.MessageChanged, text="left")
    gate.open()
    await js("Promise.all([one, two])")
    assert model.seen[-1] == ["go", "[steering] left"]
    assert await shown() == ["user: go", "assistant: slow", "tool: ok", "user: left", "assistant: Steered."]


async def test_a_run_with_no_message_joins_mid_turn_with_no_gap_or_overlap(serve, js, connect, shown):
    http = await serve(Script(call("work"), ["Half ", gate := Gate("and half.")]), many=True)
    session = await connect(http)
    await session.send("go")
    await next_event(session.events(0), events.TextDelta)
    await js("run = a.runAgent(); until(() => a.messages.length)")
    gate.open()
    await js("run.then(() => a.runAgent())")
    assert await js("a.events.filter((e) => e.delta).map((e) => e.delta)") == ["and half."]
    assert await shown() == ["user: go", "assistant: work", "tool: worked", "assistant: Half and half."]


async def test_approvals_and_questions_are_interrupts(serve, js, connect, shown):
    agent = asking_agent(model := Script([call("deploy", to="a"), call("deploy", to="b"), ask(DATABASE)], "Over."))
    await connect(http := await serve(agent, many=True))
    first, second, question = await js("a.say('go').then(() => a.pendingInterrupts)")
    assert (first["message"], question["reason"]) == ("Allow deploy: a?", "input_required")
    for payload in ({"approved": "yes"}, {"approved": True, "editedArgs": {"to": "c"}}):
        resume = [{"interruptId": first["id"], "status": "resolved", "payload": payload}]
        assert (await http.post("/ag-ui", json={"threadId": "s", "runId": "r", "resume": resume})).status_code == 400
    resume = [
        {"interruptId": first["id"], "status": "resolved", "payload": {"approved": True}},
        {"interruptId": second["id"], "status": "cancelled"},
        {"interruptId": question["id"], "status": "resolved", "payload": "2"},
    ]
    assert await js("a.runAgent({resume: $?}).then(() => a.pendingInterrupts)", resume) == []
    assert agent.deployed == ["a"] and {"Database": ["Postgres"]} in results(model.requests[-1])
    lines = await shown()
    assert (lines.count("assistant: deploy"), lines.count("tool: deployed"), lines[-1]) == (2, 1, "assistant: Over.")


async def test_retried_text_is_taken_back(serve, js, connect, shown):
    await connect(await serve(patient(Script(["Hal", gate := Gate(overloaded())], "Whole.")), many=True))
    await js("run = a.say('go'); until(() => a.messages.at(-1)?.content == 'Hal')")
    gate.open()
    await js("run")
    assert await shown() == ["user: go", "assistant: Whole."]


async def test_thinking_is_reasoning(serve, js, connect, shown):
    await connect(await serve(thinker(), many=True))
    await js("a.say('go').then(() => a.say('on'))")
    answer = ["reasoning: Let me see.", "assistant: Yes."]
    assert await shown() == ["user: go", *answer, "user: on", *answer]


async def test_a_failure_and_a_cancel_are_told_and_there_is_a_way_on(serve, js, connect):
    session = await connect(await serve(Script(ValueError("boom"), ["Hm", gate := Gate()]), many=True))
    last = await js("a.say('go').then(() => a.events.at(-1))")
    assert last["type"] == "RUN_ERROR" and "boom" in last["message"]
    await js("run = a.say('again'); 0")
    await gate.arrival()
    await session.cancel()
    assert await js("run.then(() => a.events.at(-1).outcome)") == {"type": "cancelled"}
    assert (await js("a.say('once more')"))["result"] == "done"
