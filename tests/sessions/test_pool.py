"""Workers that share a database, in one process."""

import asyncio
import gc
import socket
import traceback
from datetime import timedelta

import pytest

from midrun import MessageQueue, NotFoundError, SessionPool, SessionStateError, StoreError, events
from midrun.runtime import runner
from midrun.runtime.runner import Runner
from midrun.runtime.turn import Turn
from tests.support import postgres
from tests.support.scripted import Gate, Script, agent_with, call, next_event, user_texts


async def test_controls_reach_the_owner_from_another_worker(database_url):
    tool, hung = Gate(), Gate()
    model = Script(call("deploy"), call("slow"), hung, call("slow"))
    agent = agent_with(model, {"slow": tool})
    agent.tool_plain(name="deploy", requires_approval=True)(lambda: "deployed")
    async with SessionPool(agent, store=database_url), SessionPool(agent, store=database_url, concurrency=0) as front:
        session = front.session("s")
        listener = session.events(0)
        await session.send("go")
        await session.approve((await next_event(listener, events.ApprovalRequested)).id)
        await tool.arrival()
        with pytest.raises(SessionStateError, match="in use"):
            await front.delete("s")
        await session.send("now", interrupt=True)
        await hung.arrival()
        assert [message.content for message in await session.stop()] == ["now"]
        await next_event(listener, events.TurnEnded, outcome="stopped")
        await session.resume()
        await next_event(listener, events.ToolStarted, tool="slow")
        await session.cancel()
        await next_event(listener, events.TurnEnded, outcome="cancelled")
        assert user_texts(await session.history()) == ["go", "[steering] now"]


def kept_in_memory(store):
    gc.collect()
    runners = [each for each in gc.get_objects() if type(each) is Runner and each._lease.store is store]
    return runners + [each for each in gc.get_objects() if type(each) is Turn and each.store is store]


async def test_a_bare_queue_wakes_a_session_and_an_idle_one_holds_nothing(database_url):
    async with SessionPool(agent_with(Script()), store=database_url) as pool:
        queue = MessageQueue(store=database_url, session="from-a-producer")
        sent = await queue.follow_up("hello", metadata={"source": "cron"})
        await queue.close()
        assert (await pool.session("from-a-producer").wait_answer(sent.id)).output == "done"
        await asyncio.gather(*pool._worker.tasks.values())
        async with asyncio.timeout(30):  # A cancelled timer keeps its context until it would have been due.
            while kept_in_memory(pool._store):
                await asyncio.sleep(0.25)
        assert not pool._store.leases and not pool._store._watches


async def test_concurrency_bounds_the_running_sessions_and_the_rest_get_their_turn(store_url):
    tool = Gate()
    model = Script(then=lambda messages: call("slow") if len(messages) == 1 else "done")
    async with SessionPool(agent_with(model, {"slow": tool}), store=store_url, concurrency=1) as pool:
        for name in "abc":
            await pool.session(name).send("go")
        await tool.arrival()
        assert sorted(status.turn for status in await pool.sessions()) == [0, 0, 1]
        tool.open()
        for name in "abc":
            assert (await pool.session(name).wait_idle()).turn == 1


async def test_retention_forgets_what_is_settled_and_keeps_the_rest(database_url):
    async with SessionPool(agent_with(Script()), store=database_url) as pool:
        settled = await pool.session("s").send("go")
        await pool.session("s").wait_idle()
    async with SessionPool(agent_with(Script()), store=database_url, concurrency=0) as pool:
        waiting = await pool.session("s").send("later")
    async with SessionPool(agent_with(Script()), store=database_url, concurrency=0, retention=timedelta(0)) as pool:
        session = pool.session("s")
        while not isinstance(await anext(session.events(0)), events.Gap):
            await asyncio.sleep(0.01)
        with pytest.raises(NotFoundError):
            await session.queue.get(settled.id)
        assert (await session.queue.pending(), user_texts(await session.history())) == ([waiting], ["go"])


async def test_migrations_race_safely_keep_to_their_schema_and_refuse_a_newer_one(postgres_url):
    queues = [MessageQueue(store=postgres_url) for _ in range(8)]
    await asyncio.gather(*(queue.steer("hello") for queue in queues))
    assert len(await queues[0].pending()) == 8
    await asyncio.gather(*(queue.close() for queue in queues))
    assert not await postgres.query(postgres_url, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'")
    await postgres.query(postgres_url, "INSERT INTO midrun.migrations VALUES (99)")
    with pytest.raises(StoreError, match="format 99"):
        await queues[0].steer("hello")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:hunter2/x@127.0.0.1:{port}/db",
        "postgresql://me:hun@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@[127.0.0.1/db",
        "postgresq://me:hunter2@127.0.0.1:{port}/db",
    ],
)
async def test_no_error_shows_the_password(url):
    with pytest.raises(StoreError) as refusal:
        await MessageQueue(store=url.format(port=postgres.free_port())).steer("hello")
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


async def test_senders_to_a_silent_database_are_all_refused():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        queue = MessageQueue(store=f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db")
        refusals = await asyncio.gather(*(queue.steer("hello") for _ in range(100)), return_exceptions=True)
    assert {str(refusal).rpartition(": ")[2] for refusal in refusals} == {"it did not answer in time"}


async def test_a_pool_reads_a_long_history_again_only_if_someone_else_has_changed_it(database_url, monkeypatch):
    reads, model = [], Script()
    monkeypatch.setattr(runner, "decode", lambda *args, decode=runner.decode: reads.append(args) or decode(*args))

    async def say(pool, text):
        await pool.session("s").send(text)
        await pool.session("s").wait_idle()

    async with SessionPool(agent_with(model), store=database_url) as pool:
        await say(pool, "long " * 5_000)
        await say(pool, "second")
        assert len(reads) == 1
        await pool.session("s").rewind((await pool.session("s").checkpoints())[-1].id)
        await say(pool, "instead")
        assert "second" not in str(model.requests[-1])
        await pool.delete("s")
        await say(pool, "anew")
        assert "long" not in str(model.requests[-1])
