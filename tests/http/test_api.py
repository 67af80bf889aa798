"""The routes, as a bridge uses them."""

import asyncio
import base64
import json

import pytest
from pydantic_ai.messages import ModelMessagesTypeAdapter

from midrun import Client, MessageStateError, NotFoundError, QueueFullError, events
from tests.http.conftest import TOKEN
from tests.support.scripted import Gate, Script, agent_with, call, next_event, user_texts

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def post(http, text, path="/messages", **fields):
    reply = await http.post(path, json={"text": text, **fields})
    assert reply.status_code == 202, reply.text
    return reply.json()


async def busy(serve, **options):
    tool, model = Gate(), Script(call("slow"))
    http = await serve(model, {"slow": tool}, **options)
    await post(http, "go")
    await tool.arrival()
    return http, tool, model


async def test_a_message_is_accepted_answered_and_in_the_history(serve, store_url):
    http = await serve(Script("hello"), store=store_url)
    sent = await post(http, "a\0b 🙂", source="ci", metadata={"run": 7, "source": None})
    assert sent["delivery"] == "started"
    message = (await http.get(f"/messages/{sent['id']}?wait=30")).json()
    assert (message["state"], message["text"], message["answer"]["output"]) == ("delivered", "a\0b 🙂", "hello")
    assert message["metadata"] == {"run": 7, "source": "ci"}
    history = ModelMessagesTypeAdapter.validate_json((await http.get("/history")).content)
    assert user_texts(history) == ["[via ci] a\0b 🙂"]


async def test_waiting_messages_are_listed_changed_and_withdrawn(serve):
    http, tool, model = await busy(serve)
    a, b, c = [(await post(http, text))["id"] for text in "abc"]
    local = await http.target.send("mine")
    assert (await http.patch(f"/messages/{c}", json={"text": "C", "before": a})).status_code == 200
    await http.patch(f"/messages/{b}", json={"priority": "steering"})
    await http.patch(f"/messages/{local.id}", json={"text": "not mine"})
    assert (await http.delete(f"/messages/{a}")).json()["state"] == "withdrawn"
    assert [m["text"] for m in (await http.get("/messages")).json()["messages"]] == ["b", "C", "not mine"]
    assert (await http.get(f"/messages/{b}?wait=0.01")).json()["answer"] is None
    tool.open()
    await http.target.wait_idle()
    assert model.seen[-1][1:] == ["[steering via http] b", "[follow-up via http] C", "[follow-up via http] not mine"]
    late = await http.patch(f"/messages/{b}", json={"text": "late"})
    assert (late.status_code, late.json()["code"]) == (409, "too_late") and "delivered" in late.json()["error"]


async def test_a_retry_runs_once_and_a_full_queue_says_when_to_retry(serve):
    http, tool, model = await busy(serve, max_pending=1)
    first = await post(http, "once", key="k")
    full = await http.post("/messages", json={"text": "more"})
    assert (full.status_code, full.json()["code"], full.headers["Retry-After"]) == (409, "queue_full", "1")
    assert await post(http, "once", key="k") == first
    tool.open()
    await http.target.wait_idle()
    assert await post(http, "once", key="k") == first
    assert model.seen[-1] == ["[via http] go", "[follow-up via http] once"]


async def test_expect_turn_refuses_a_message_for_a_turn_that_is_over(serve):
    http, tool, _ = await busy(serve)
    turn = (await http.get("/status")).json()["turn"]
    assert (await post(http, "in time", mode="steer", expect_turn=turn))["delivery"] == "steered"
    tool.open()
    await http.target.wait_idle()
    assert (await http.post("/messages", json={"text": "late", "expect_turn": turn})).status_code == 409


async def test_stop_resume_cancel_and_interrupt(serve):
    http, _, model = await busy(serve)
    await post(http, "later")
    assert [m["state"] for m in (await http.post("/stop")).json()["messages"]] == ["held"]
    assert len(model.requests) == 1
    hung, again = Gate(), Gate()
    model.steps += [hung, again]
    await http.post("/resume")
    await hung.arrival()
    assert (await http.post("/cancel")).json() == {"messages": []}
    await again.arrival()
    await post(http, "now", interrupt=True)
    await http.target.wait_idle()
    assert model.seen[-1] == ["[via http] go", "[follow-up via http] later", "[steering via http] now"]


async def test_an_approval_is_answered_only_at_its_own_route(serve):
    agent, ran = agent_with(Script(call("deploy"))), []
    agent.tool_plain(name="deploy", requires_approval=True)(lambda: ran.append(1))
    http = await serve(agent)
    listener = http.target.events()
    await post(http, "go")
    await next_event(listener, events.ApprovalRequested)
    await post(http, "yes", mode="steer")
    (asked,) = (await http.get("/status")).json()["approvals"]
    assert (await http.post(f"/approvals/{asked['id']}", json={"approved": "yes"})).status_code == 400
    assert not ran
    assert (await http.post(f"/approvals/{asked['id']}", json={"approved": True})).status_code == 200
    await http.target.wait_idle()
    assert ran == [1]


async def test_events_resume_after_the_last_id(serve):
    http = await serve(Script("one", "two"))

    async def until_idle(reply):
        seen = []
        async for line in reply.aiter_lines():
            if line.startswith("data: "):
                seen.append(json.loads(line[6:]))
                if seen[-1]["type"] == "idle":
                    break
        return seen

    async with http.stream("GET", "/events") as reply:
        await post(http, "first")
        first = await until_idle(reply)
    await post(http, "second")
    async with http.stream("GET", "/events", headers={"Last-Event-ID": str(first[-1]["seq"])}) as reply:
        both = first + await until_idle(reply)
    assert [event["seq"] for event in both] == list(range(1, len(both) + 1))
    assert [event["output"] for event in both if event["type"] == "turn_ended"] == ["one", "two"]


async def test_attachments_come_only_as_bytes_and_no_path_is_opened(serve, tmp_path):
    (tmp_path / "secret.txt").write_text("hunter2")
    model = Script()
    http = await serve(model)
    sent = await post(http, "", attachments=[{"name": "a.png", "data": base64.b64encode(PNG).decode()}])
    assert (await http.get(f"/messages/{sent['id']}?wait=30")).json()["attachments"] == ["a.png"]
    await post(http, f"see @{tmp_path}/secret.txt and {http.url}/a.png")
    await http.target.wait_idle()
    assert model.seen[-1][0] == "[via http] (see attachment)<file>"
    assert "hunter2" not in str(model.requests) and "<file>" not in model.seen[-1][1]


async def test_a_pool_keeps_its_sessions_apart(serve, store_url):
    http = await serve(Script(), many=True, store=store_url)
    assert (await http.get("/sessions/a/messages")).status_code == 404
    for name in ("a", "team:b"):
        sent = await post(http, f"for {name}", f"/sessions/{name}/messages")
        await http.get(f"/sessions/{name}/messages/{sent['id']}?wait=30")
    assert (await http.get(f"/sessions/a/messages/{sent['id']}")).status_code == 404
    assert [each["id"] for each in (await http.get("/sessions")).json()["sessions"]] == ["team:b", "a"]
    assert "team:b" not in (await http.get("/sessions/a/history")).text
    assert (await http.delete("/sessions/a")).status_code == 200
    assert (await http.get("/sessions/a/history")).status_code == 404
    assert (await http.post("/sessions/..a/messages", json={"text": "x"})).status_code == 400


async def test_the_client_does_all_of_it_with_the_librarys_errors(serve):
    http, tool, _ = await busy(serve, max_pending=2)
    loop = asyncio.get_running_loop()

    def use():
        with Client(http.url, token=TOKEN) as client:
            a, b = client.send("a")["id"], client.send("b", files={"log.txt": b"boom"})["id"]
            with pytest.raises(QueueFullError):
                client.send("c")
            with pytest.raises(NotFoundError):
                client.get("nope")
            assert client.edit(b, "B")["attachments"] == ["log.txt"]
            client.move(b, before=a)
            assert [message["text"] for message in client.pending()] == ["B", "a"]
            client.withdraw(a)
            client.set_priority(b, "steering")
            loop.call_soon_threadsafe(tool.open)
            assert client.get(b, wait=30)["answer"]["output"] == "done"
            with pytest.raises(MessageStateError):
                client.withdraw(b)
            assert next(event for event in client.events(0) if isinstance(event, events.TurnEnded)).turn == 1
        with Client(http.url, token="wrong") as client, pytest.raises(PermissionError):
            client.status()

    await asyncio.to_thread(use)
