"""How many sessions one Postgres holds, at rest and at work."""

from __future__ import annotations

import asyncio
import os
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial

import asyncpg

from benchmarks import agents
from benchmarks.measure import Result, Size
from benchmarks.postgres import _spread, _worker
from midrun import SessionPool, events
from midrun.sdk.generated.local import LocalSession
from tests.support.postgres import Server

LIVE, RESTING = 2_000, int(os.environ.get("RESTING", 100_000))

_MEASURED = ("Approval to answer", "Listing the latest 50", "The counts of `/metrics`", "The clean-up")
_TABLES = {"session": "id", "message": "session", "entry": "session", "node": "line"}
_COPY = """
INSERT INTO midrun.{table}
SELECT (json_populate_record(original, changes)).* FROM midrun.{table} AS original, generate_series(1, $3) AS n,
    LATERAL (SELECT $1::text || n AS id, $2::text || n AS line) AS copy,
    LATERAL (SELECT json_build_object({changes}) AS changes) AS changed
WHERE original.{key} IN ($1, $2)
"""


async def _copy(db: asyncpg.Connection, name: str, count: int) -> None:
    """Copy a session's rows that many times. Running so many turns would take ten minutes."""
    line = await db.fetchval("SELECT line FROM midrun.session WHERE id = $1", name)
    own = "'id', copy.id, 'line', copy.line, 'header_json', replace(header_json, $2, copy.line)"
    await db.execute("SET session_replication_role = replica")  # The count's trigger is not made for so large a commit.
    parked = 0 if name == "idle" else count
    await db.execute(
        "UPDATE midrun.session_count SET total = total + $1, parked = parked + $2 WHERE shard = 0", count, parked
    )
    for table, key in _TABLES.items():
        changes = {"id": own, "session": "'session', copy.id", "line": "'line', copy.line"}[key]
        await db.execute(_COPY.format(table=table, key=key, changes=changes), name, line, count)


async def _median(work: Callable[[int], Awaitable[object]]) -> float:
    times = []
    for number in range(1, 32):
        start = time.perf_counter()
        await work(number)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


async def _first_wait(session: LocalSession) -> float:
    async with aclosing(session.events(0)) as listener:
        return await anext(event.since async for event in listener if isinstance(event, events.Waiting))


async def many_sessions() -> AsyncIterator[Result | Size]:
    async def approve(name: str, number: int) -> None:
        session = front.session(f"{name}{number}")
        await session.approve((await session.status()).approvals[0].id)
        assert (await session.wait_idle()).error is None

    async def measure(name: str) -> list[float]:
        await db.execute("VACUUM ANALYZE")
        long_ago = datetime.now(UTC) - timedelta(days=30)
        works = [lambda _: front.sessions(50), lambda _: front.census(), lambda _: front._store.prune(long_ago)]
        return [await _median(work) for work in (partial(approve, name), *works)]

    async def size() -> int:
        return await db.fetchval("SELECT pg_database_size(current_database())")

    options = ("benchmarks.agents:instant", "--concurrency", str(LIVE // 2))
    with Server(fsync=True) as server, _worker(server.url, *options) as one, _worker(server.url, *options) as two:
        async with SessionPool(agents.instant, store=server.url, concurrency=0) as front:
            db = await asyncpg.connect(server.url)
            for name, text in (("idle", "go"), ("few", "deploy"), ("parked", "deploy")):
                await front.session(name).send(text)
                while (status := await front.session(name).status()).state != "idle" and not status.parked:
                    await asyncio.sleep(0.1)
            await _copy(db, "few", 100)
            few, small = await measure("few"), await size()
            await _copy(db, "idle", RESTING // 2)
            await _copy(db, "parked", RESTING // 2)
            many, each = await measure("parked"), (await size() - small) / RESTING / 1024
            for what, ours, theirs in zip(_MEASURED, many, few, strict=True):
                work = f"{what}, {RESTING:,} sessions parked or idle"
                yield Result(work, ours, theirs, "100", "ms", ours / theirs, at_most=2)
            yield Size("Database for each of those sessions", each)

            memory = [sum(worker.memory_info().rss for worker in (one, two))]
            sessions, sent = [front.session(f"live{number}") for number in range(LIVE)], {}

            async def send(number: int) -> None:
                sent[number] = await sessions[number].send("slow")

            await _spread(send, LIVE)
            asked = [await _first_wait(session) for session in sessions]
            memory.append(sum(worker.memory_info().rss for worker in (one, two)))
            answered = [await session.queue.wait(sent[number].id) for number, session in enumerate(sessions)]
            await db.close()
    assert all(message.attempts == 1 for message in answered), "a session was taken over"
    first_answer = min(message.settled_at.timestamp() for message in answered)
    at_once = sum(since < first_answer for since in asked)
    work = f"Beside them, sessions inside a {agents.SLOW_SECONDS} s request at once, two workers"
    yield Result(work, at_once, LIVE, "started", "sessions", at_once / LIVE, at_least=1)
    yield Size("Workers' memory for each of those", (memory[1] - memory[0]) / LIVE / 1024)
