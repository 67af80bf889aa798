"""What an operator sees of many sessions."""

import time
from collections import Counter
from dataclasses import asdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

from midrun import InvalidMessageError, MessageQueue, connect, events
from midrun.api.status import Status
from midrun.apps.display import listing
from midrun.kernel.data.header import Header
from midrun.kernel.queue.message_queue import lease_of
from midrun.kernel.rules import effects, letters
from midrun.kernel.rules import turns as turn_rules
from tests.support.asking import asking_agent
from tests.support.scripted import Gate, Script, call, next_event


async def scraped(http):
    families = text_string_to_metric_families((await http.get("/metrics")).text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


async def test_each_session_is_listed_under_its_own_state_with_the_cause(store_url, serve):
    hung = Gate()
    model = Script("fine", RuntimeError("no credit"), call("deploy", to="prod"), call("slow"))
    http = await serve(asking_agent(model, {"slow": hung}), many=True, store=store_url, concurrency=1)
    pool, before = http.target, await scraped(http)
    for id, kind in {"idle": events.Idle, "failed": events.Idle, "parked": events.ApprovalRequested}.items():
        await pool.session(id).send("go")
        await next_event(pool.session(id).events(0), kind)
    await pool._store.transact("idle", post_to_no_one)
    await next_event(pool.session("idle").events(0), events.EffectFailed)
    await pool.session("running").send("go")
    await next_event(pool.session("running").events(0), events.Waiting, on="tool")
    await pool.session("queued").send("go"), await pool.session("held").send("go"), await pool.session("held").stop()
    states = ["idle", "failed", "parked", "running", "queued", "held"]
    for state in [*states, "stuck", "paused"]:
        found = (await http.get("/sessions", params={"state": state})).json()["sessions"]
        expected = {"stuck": [("idle", "idle")], "paused": []}.get(state, [(state, state)])
        assert [(each["id"], each["condition"]) for each in found] == expected
    lines = {line.split()[0]: line for line in listing.lines(list(map(asdict, await pool.sessions())), time.time())}
    causes = {"failed": "no credit", "parked": "approval of deploy", "running": "[slow", "queued": "a worker with room"}
    causes["idle"] = "1 effect stuck: no-one"
    for id, cause in causes.items():
        assert lines[id].split()[3] == id and cause in lines[id]
    after = await scraped(http)
    assert [after["midrun_sessions", state] for state in [*states, "paused"]] == [1] * 6 + [0]
    assert (after["midrun_sessions_stuck",], after["midrun_queue_depth",]) == (1, 3)
    assert after["midrun_sessions_running",] - before["midrun_sessions_running",] == 1
    for suffix, *bound in [("count",), ("bucket", "1800.0")]:
        waits = (f"midrun_message_wait_seconds_{suffix}", *bound, "follow_up")
        assert after[waits] - before[waits] == 3
    await pool.session("parked").stop(), await pool.delete("failed"), await pool.session("held").resume()
    counted, listed = (await pool.census()).sessions, Counter(each.condition for each in await pool.sessions())
    assert +Counter(counted) == listed and listed["failed"] == listed["parked"] == 0


async def post_to_no_one(tx):
    effects.defer(tx, letters.KIND, "no-one", letters.letter("no-one", "hello", "test"))


async def test_a_turn_whose_worker_is_gone_is_not_listed_as_running(sqlite_url):
    queue = MessageQueue(store=sqlite_url, session="s")
    await queue.follow_up("go")
    await (worker := lease_of(queue)).acquire_by(turn_rules.take_up, "", lambda tx: True)
    async with connect(sqlite_url) as sessions:
        assert [each.condition for each in await sessions.sessions(state="running")] == ["running"]
        worker.abandon()
        await queue.close()
        assert [each.condition for each in await sessions.sessions(state="queued")] == ["queued"]


async def test_pages_hold_every_session_once_even_if_all_changed_at_one_time(serve, store_url, monkeypatch):
    http = await serve(Script(), many=True, store=store_url, concurrency=0)
    ids, now = [f"s+{number}_@" for number in range(7)], time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now)
        for id in ids[:5]:
            await http.target.session(id).send("hi")
    for id in ids[5:]:
        await http.target.session(id).send("hi")
    pages = [(await http.get("/sessions?limit=3&state=queued")).json()]
    while "next" in pages[-1]:
        pages.append((await http.get(f"/sessions?limit=3&state=queued&after={pages[-1]['next']}")).json())
    assert [each["id"] for page in pages for each in page["sessions"]] == ids[::-1] and len(pages) == 3
    async with connect(http.url, "t0ken") as remote:
        for sessions in (remote, http.target):
            last = (await sessions.sessions(5))[-1]
            assert [each.id for each in await sessions.sessions(after=last.cursor)] == ids[1::-1]
            for bad in ({"after": "nan_61"}, {"after": "1_00"}, {"after": "x"}, {"state": "busy"}):
                with pytest.raises(InvalidMessageError, match=next(iter(bad))):
                    await sessions.sessions(**bad)


async def test_the_workers_own_metrics_are_served_while_the_database_is_away(serve, own_postgres):
    http = await serve(Script(), many=True, store=own_postgres.url)
    ci, before = await http.with_token("ci"), await scraped(http)
    own_postgres.stop()
    assert (await ci.get("/me")).status_code == 503
    after, refused = await scraped(http), ("midrun_refusals_total", "store_unavailable")
    assert (before["midrun_store_up",], after["midrun_store_up",]) == (1, 0) and ("midrun_queue_depth",) not in after
    assert after[refused] - before.get(refused, 0) == 1


@pytest.mark.parametrize(
    "usage, cost", [({}, "$0.00"), ({"requests": 2}, "?"), ({"requests": 2, "cost": 1.5}, "$1.50")]
)
def test_a_line_has_the_cost_and_no_control_characters(usage, cost):
    status = asdict(Status.of("s", Header(), 0)) | {"usage": usage, "title": "a\x1b[2J\nb", "condition": "failed"}
    (line,) = listing.lines([status | {"error": "c\x07\nd"}], 0)
    assert line.endswith(rf" {cost}  a\x1b[2J b  [c\x07 d]")
