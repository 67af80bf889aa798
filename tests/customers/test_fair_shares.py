"""Sessions and owners take turns at a worker's slots and threads."""

import asyncio
import threading
from types import SimpleNamespace

from midrun import SessionPool, events
from midrun.adapters.pydantic_ai.sync_tools import THREADS_A_SHARE
from midrun.runtime import pacing
from tests.support.scripted import Gate, Script, agent_with, answer, call, next_event, user_texts


async def test_two_sessions_that_always_have_another_message_do_not_starve_a_third(store_url):
    async def keep_busy(messages):
        if (text := user_texts(messages)[-1]) != "third" and not finished.is_set():
            await pool.session(text).send(text)
            busy[text].set()
        return "done"

    finished, busy = asyncio.Event(), {"a": asyncio.Event(), "b": asyncio.Event()}
    async with SessionPool(agent_with(Script(then=keep_busy)), store=store_url, concurrency=2) as pool:
        for id, is_busy in busy.items():
            await pool.session(id).send(id)
            await is_busy.wait()
        assert (await answer(pool.session("c"), "third")).outcome == "answered"
        finished.set()


async def test_an_owner_with_many_slow_sessions_leaves_slots_for_others(store_url):
    slow = Gate("done")
    model = Script(then=lambda messages: slow if user_texts(messages)[-1] == "slow" else "done")
    async with SessionPool(agent_with(model), store=store_url, concurrency=6) as pool:
        floods = [pool.session(f"m{number}", owner="mallory") for number in range(30)]
        for session in floods:
            await session.send("slow")
        await slow.arrival()
        assert (await answer(pool.session("a", owner="alice"))).outcome == "answered"
        assert slow.passes <= 4
        slow.open()
        await asyncio.gather(*(session.wait_idle() for session in floods))
    assert slow.passes == 30


async def test_one_responses_slow_sync_calls_keep_no_other_session_waiting():
    started, release = threading.Semaphore(0), threading.Event()
    model = Script([call("hang") for _ in range(THREADS_A_SHARE + 5)], call("quick"))
    agent = agent_with(model)
    agent.tool_plain(name="hang")(lambda: started.release() or release.wait(60))
    agent.tool_plain(name="quick")(lambda: "quick")
    async with SessionPool(agent) as pool:
        try:
            await pool.session("m").send("go")
            for _ in range(THREADS_A_SHARE):
                assert await asyncio.to_thread(started.acquire, timeout=30)
            assert (await answer(pool.session("a"))).outcome == "answered"
        finally:
            release.set()
        await pool.session("m").wait_idle()


async def test_only_an_owner_with_many_sessions_at_work_gives_way_while_the_worker_is_busy(monkeypatch):
    async def is_busy_until_released():
        probing.set()
        await released.wait()
        return False

    probing, released, slow = asyncio.Event(), asyncio.Event(), Gate("done")
    monkeypatch.setattr(pacing, "_is_loop_busy", is_busy_until_released)
    monkeypatch.setattr(pacing, "_ALONE_SECONDS", 3600)
    model = Script(then=lambda messages: slow if user_texts(messages)[-1] == "slow" else "done")
    async with SessionPool(agent_with(model), concurrency=30) as pool:
        for number in range(pacing.FEW_SESSIONS):
            await pool.session(f"m{number}", owner="mallory").send("slow")
            await next_event(pool.session(f"m{number}").events(0), events.Waiting, on="model")
        one_more = pool.session("one-more", owner="mallory")
        sent = await one_more.send("quick")
        await probing.wait()
        assert (await answer(pool.session("a", owner="alice"))).outcome == "answered"
        await one_more.send("sent while it gave way", mode="steer")
        assert (await one_more.queue.get(sent.id)).state == "claimed"
        released.set()
        assert (await one_more.wait_answer(sent.id)).outcome == "answered"
        slow.open()
    assert any("sent while it gave way" in str(request) and "quick" in str(request) for request in model.requests)
    assert sum("quick" in str(request) for request in model.requests) == 1


async def test_an_owner_who_has_the_worker_to_themselves_never_gives_way(monkeypatch):
    async def probe():
        probes.append(clock.now)
        return False

    probes, clock, pacer = [], SimpleNamespace(now=0, monotonic=lambda: clock.now), pacing.Pacer()
    monkeypatch.setattr(pacing, "_is_loop_busy", probe)
    monkeypatch.setattr(pacing, "time", clock)
    for now, owner in {0: "small", 1: "big", 60: "big", 61: "small", 62: "big", 99: "big"}.items():
        clock.now = now
        await pacer.before_request(owner, 50 if owner == "big" else 1)
    assert probes == [1, 62]
