"""What turns that wait for an approval cost a small worker."""

from __future__ import annotations

import asyncio
import gc
import itertools
import tempfile
import time
import tracemalloc
from collections.abc import AsyncIterator
from functools import partial

from benchmarks import agents
from benchmarks.measure import Result, compare
from midrun import SessionPool

PARKED = 1_000
_names = itertools.count()


async def _park(pool: SessionPool, count: int) -> None:
    sessions = [pool.session(f"s{next(_names)}") for _ in range(count)]
    for session in sessions:
        await session.send("deploy")
    for session in sessions:
        while not (await session.status()).parked:
            await asyncio.sleep(0.05)


async def _turn(pool: SessionPool) -> float:
    session, start = pool.session(f"s{next(_names)}"), time.perf_counter()
    await session.wait_answer((await session.send("go")).id)
    return (time.perf_counter() - start) * 1e3


async def parked() -> AsyncIterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        for where, urls in (("memory", [None] * 2), ("SQLite", [f"sqlite:///{folder}/{n}.db" for n in range(2)])):
            full, empty = (SessionPool(agents.instant, store=url, concurrency=2) for url in urls)
            async with full, empty:
                await _park(full, 10)
                gc.collect()
                tracemalloc.start()
                await _park(full, PARKED)
                gc.collect()
                each = tracemalloc.get_traced_memory()[0] / PARKED / 1024
                tracemalloc.stop()
                yield Result(
                    f"Heap for each of {PARKED:,} parked sessions, {where}", each, 20, "the limit", "KiB", each / 20, 1
                )
                work = f"A turn beside {PARKED:,} parked sessions, concurrency 2, {where}"
                yield await compare(
                    work, partial(_turn, full), "none parked", partial(_turn, empty), "ms", 50, at_most=1.1
                )
