"""What it costs to run a turn in a stored session."""

from __future__ import annotations

import asyncio
import tempfile
import time
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from functools import partial

from dbos import DBOS
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks import agents
from benchmarks.measure import Result, Sample, compare
from midrun import SessionPool, events
from midrun.kernel.rules import history
from midrun.kernel.store.transaction import Transaction
from midrun.runtime.transcript import encode
from tests.support.postgres import Server

STEPS = 10


async def _listen(ctx: RunContext[None], events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


def _bare(requests: int, length: int, **options: object) -> Sample:
    agent, earlier = agents.stepping(requests), agents.history(length)

    async def cpu() -> float:
        start = time.process_time()
        await agent.run("go", message_history=earlier, **options)
        return (time.process_time() - start) * 1e3

    return cpu


async def _answer(pool: SessionPool, name: str) -> None:
    session = pool.session(name)
    await session.send("go")
    assert (await session.wait_idle()).error is None


def _stored(pool: SessionPool, length: int) -> Sample:
    """Each sample is the second turn here of a session that has a history of that length."""
    bodies, made = [encode(message).body for message in agents.history(length)], 0

    async def fill(tx: Transaction) -> None:
        history.append(tx, bodies)

    async def cpu() -> float:
        nonlocal made
        made += 1
        await pool._store.transact(name := f"s{length}-{made}", fill)
        await _answer(pool, name)
        start = time.process_time()
        await _answer(pool, name)
        return (time.process_time() - start) * 1e3

    return cpu


async def stored_turn() -> AsyncIterator[Result]:
    for requests, length, rounds, target in ((STEPS, 100, 20, 1.5), (1, 100, 60, None), (1, 5_000, 9, None)):
        work = f"CPU for a turn of {requests} request{'s' * (requests > 1)}, {length:,} messages"
        with tempfile.TemporaryDirectory() as folder:
            async with SessionPool(agents.stepping(requests), store=f"sqlite:///{folder}/turns.db") as pool:
                ours, bare = _stored(pool, length), _bare(requests, length + 2 * requests)
                yield await compare(
                    f"{work}, a pool on SQLite", ours, "a bare agent", bare, "ms", rounds, at_most=target
                )
    async for result in _floors():
        yield result


async def _floors() -> AsyncIterator[Result]:
    """The parts of a stored turn's cost, each with those before it."""
    length, idle = 100 + 2 * STEPS, [_DoesNothing() for _ in range(3)]
    async with SessionPool(agents.stepping(STEPS)) as pool:
        for work, sample in {
            "a bare agent that streams": _bare(STEPS, length, event_stream_handler=_listen),
            "with three capabilities that do nothing": _bare(
                STEPS, length, event_stream_handler=_listen, capabilities=idle
            ),
            "a pool in memory": _stored(pool, 100),
        }.items():
            work = f"CPU for a turn of {STEPS} requests, {work}"
            yield await compare(work, sample, "a bare agent", _bare(STEPS, length), "ms", 20)


class _DoesNothing(AbstractCapability[None]):
    """A session adds three: one delivers, one saves and one recovers."""


async def durable_step() -> AsyncIterator[Result]:
    with Server(fsync=True) as server:
        DBOS(
            config={"name": "peer", "system_database_url": server.url, "run_admin_server": False, "log_level": "ERROR"}
        )
        streaming = DBOSDurability(event_stream_handler=_listen)
        durable, made = agents.stepping(STEPS, DBOS.step(), name="peer", capabilities=[streaming]), 0

        @DBOS.workflow()
        async def workflow() -> str:
            return (await durable.run("go")).output

        async def theirs() -> float:
            start = time.perf_counter()
            await workflow()
            return (time.perf_counter() - start) / STEPS * 1e3

        async def ours() -> float:
            nonlocal made
            made, start = made + 1, time.perf_counter()
            await _answer(pool, f"s{made}")
            return (time.perf_counter() - start) / STEPS * 1e3

        DBOS.launch()
        try:
            async with SessionPool(agents.stepping(STEPS), store=server.url) as pool:
                yield await compare(
                    "A durable step on Postgres", ours, "DBOS, streaming too", theirs, "ms", 30, at_most=1
                )
        finally:
            DBOS.destroy(destroy_registry=True)


async def listeners() -> AsyncIterator[Result]:
    async def cpu(name: str, count: int) -> float:
        async def until_idle() -> None:
            async with aclosing(pool.session(name).events(after)) as listener:
                await anext(event async for event in listener if isinstance(event, events.Idle))

        after = (await pool.session(name).status()).last_event
        listening = [asyncio.create_task(until_idle()) for _ in range(count)]
        await asyncio.sleep(0.3)
        start = time.process_time()
        await _answer(pool, name)
        await asyncio.gather(*listening)
        return (time.process_time() - start) * 1e3

    with Server(fsync=True) as server:
        async with SessionPool(agents.stepping(STEPS), store=server.url) as pool:
            work = f"CPU for a turn of {STEPS} requests on Postgres, 200 listeners"
            yield await compare(work, partial(cpu, "a", 200), "none", partial(cpu, "b", 0), "ms", 9, at_most=3)
