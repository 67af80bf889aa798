"""What one customer who floods a pool costs the others."""

from __future__ import annotations

import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

from benchmarks.measure import Result
from benchmarks.postgres import _worker
from midrun import LimitError, QueueFullError, SessionPool, SessionStateError
from tests.support.postgres import Server

OWNERS, ARRIVALS_A_SECOND, FLOODED_SESSIONS, MODEL_SECONDS = 1_000, 10, 500, 0.5


async def _stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
    await asyncio.sleep(MODEL_SECONDS)
    yield "done" if isinstance(messages[-1].parts[0], ToolReturnPart) else {0: DeltaToolCall("look_up", "{}")}


agent = Agent(FunctionModel(stream_function=_stream))
agent.tool_plain(name="look_up")(lambda: time.sleep(0.1))


async def flood() -> AsyncIterator[Result]:
    """Each of the others sends one message. Half do so before the flood, and half during it."""
    owners = itertools.count()

    async def seconds_to_an_answer(delay: float) -> float:
        await asyncio.sleep(delay)
        owner, start = f"owner{next(owners)}", time.perf_counter()
        session = front.session(owner, owner=owner)
        assert (await session.wait_answer((await session.send("go")).id)).outcome == "answered"
        return time.perf_counter() - start

    async def percentile_95() -> float:
        times = await asyncio.gather(*(seconds_to_an_answer(n / ARRIVALS_A_SECOND) for n in range(OWNERS // 2)))
        return statistics.quantiles(times, n=20)[-1]

    async def flood_sessions() -> None:
        for number in range(FLOODED_SESSIONS):
            session = front.session(f"flood{number}", owner="flooder")
            with suppress(LimitError, QueueFullError):
                for _ in range(20):
                    await session.send("go")
                await session.schedule("again", every=1)
            with suppress(SessionStateError):  # It has yet to begin a turn.
                await session.fork(send="go", files=False)

    with Server(fsync=True) as server, _worker(server.url, "benchmarks.owners:agent", "--concurrency", "60"):
        async with SessionPool(agent, store=server.url, concurrency=0) as front:
            calm = await percentile_95()
            await flood_sessions()
            flooded = await percentile_95()
    work = f"95th percentile of the time to an answer, while one of {OWNERS:,} owners floods the pool"
    yield Result(work, flooded, calm, "with no flood", "s", flooded / calm, at_most=2)
