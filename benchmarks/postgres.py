"""Workers on a Postgres server of the benchmark's own, with durable commits."""

from __future__ import annotations

import asyncio
import itertools
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import asyncpg
import psutil

from benchmarks import agents
from benchmarks.measure import MIDRUN, Result, compare, environment
from midrun import MessageQueue, SessionPool, connect
from tests.support.postgres import Server

CONCURRENCY = 16


@contextmanager
def _worker(url: str, agent: str, *options: str) -> Iterator[psutil.Process]:
    command = [MIDRUN, "serve", "--agent", agent, "--store", url, "--port", "0", *options]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=environment(), stderr=subprocess.PIPE) as process,
    ):
        try:
            assert b"Serving" in (line := process.stderr.readline()), line
            # A worker that logs into a full pipe would freeze.
            threading.Thread(target=sys.stderr.buffer.writelines, args=[process.stderr], daemon=True).start()
            yield psutil.Process(process.pid)
        finally:
            process.kill()


async def _spread(work: Callable[[int], Awaitable[object]], count: int) -> float:
    """Do `work` that many times, `CONCURRENCY` at once, and return the rate."""
    numbers, start = iter(range(count)), time.perf_counter()

    async def take_turns() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(take_turns() for _ in range(CONCURRENCY)))
    return count / (time.perf_counter() - start)


async def sends() -> AsyncIterator[Result]:
    with Server(fsync=True) as server:
        producer = MessageQueue(store=server.url, session="s", max_pending=None)
        queues = [producer.for_session(f"s{number}") for number in range(1_000)]
        async with asyncpg.create_pool(server.url, min_size=CONCURRENCY, max_size=CONCURRENCY) as pool:
            await pool.execute("CREATE TABLE bare (id bigserial PRIMARY KEY, session text, body text)")
            free = [await pool.acquire() for _ in range(CONCURRENCY)]  # A release would cost a second round trip.

            async def insert(number: int) -> None:
                connection = free.pop()
                await connection.execute("INSERT INTO bare (session, body) VALUES ($1, $2)", f"s{number}", "check it")
                free.append(connection)

            ours = partial(_spread, lambda number: queues[number % len(queues)].steer("check it"), 4_000)
            work = f"Postgres sends over 1,000 sessions, {CONCURRENCY} at once"
            theirs = partial(_spread, insert, 4_000)
            yield await compare(work, ours, "bare inserts", theirs, "a second", 7, at_least=0.6)
            for connection in free:
                await pool.release(connection)
        await producer.close()


async def wake() -> AsyncIterator[Result]:
    with Server(fsync=True) as server:
        sender, listener = await asyncpg.connect(server.url), await asyncpg.connect(server.url)
        heard, names = asyncio.Queue[float](), itertools.count()
        await listener.add_listener("bare", lambda *_: heard.put_nowait(time.perf_counter()))

        async def notify() -> float:
            await asyncio.sleep(0.02)
            start = time.perf_counter()
            await sender.execute("SELECT pg_notify('bare', $1)", "hello")
            return (await heard.get() - start) * 1e3

        async def send() -> float:
            await asyncio.sleep(0.02)
            session, start = front.session(f"s{next(names)}"), time.time()
            sent = await session.send("go")
            await asyncio.sleep(0.05)  # Reading sooner would compete with what is being measured.
            claimed = (await session.queue.wait(sent.id)).claimed_at
            await session.wait_idle()
            return (claimed.timestamp() - start) * 1e3

        async def commit_and_notify() -> float:
            await asyncio.sleep(0.02)
            start = time.perf_counter()
            await sender.execute("WITH put AS (INSERT INTO bare VALUES ($1)) SELECT pg_notify('bare', $1)", "hello")
            return (await heard.get() - start) * 1e3

        await sender.execute("CREATE TABLE bare (body text)")
        work = "One committed insert with its NOTIFY"
        yield await compare(work, commit_and_notify, "a NOTIFY round trip", notify, "ms", 101)
        with _worker(server.url, "benchmarks.agents:instant"):
            async with SessionPool(agents.instant, store=server.url, concurrency=0) as front:
                work = "Send on one worker to claim on another"
                yield await compare(work, send, "a NOTIFY round trip", notify, "ms", 101, at_most=3)
        await sender.close()
        await listener.close()


async def idle_sessions() -> AsyncIterator[Result]:
    async def at_rest() -> tuple[float, float]:
        while await watcher.fetchval("SELECT count(*) FROM midrun.session WHERE has_work"):
            await asyncio.sleep(1)
        await asyncio.sleep(2)
        await watcher.execute("SELECT pg_stat_statements_reset()")
        await asyncio.sleep(20)
        calls = await watcher.fetchval("SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE '%midrun%'")
        return float(calls) / 20, worker.memory_info().rss / 1e6

    with Server(settings="-c shared_preload_libraries=pg_stat_statements") as server:
        watcher, sessions = await asyncpg.connect(server.url), connect(server.url)
        await watcher.execute("CREATE EXTENSION pg_stat_statements")
        with _worker(server.url, "benchmarks.agents:instant", "--concurrency", "20") as worker:
            measured = []
            for first, count in ((0, 100), (100, 10_000)):  # The worker runs a turn in each, and leaves it idle.
                await _spread(lambda n, first=first: sessions.session(f"s{first + n}").send("go"), count)
                measured.append(await at_rest())
        await sessions.close()
        await watcher.close()
    for index, (what, unit) in enumerate([("queries", "a second"), ("resident memory", "MB")]):
        before, after = measured[0][index], measured[1][index]
        yield Result(f"Worker's {what}, 10,000 more idle sessions", after, before, "100", unit, after / before, 1.1)
