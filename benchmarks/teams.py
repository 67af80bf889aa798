"""How long a message from one agent takes to reach another's model request, beside a plain send to the same member."""

from __future__ import annotations

import asyncio
import json
import tempfile
import time
from collections.abc import AsyncIterator

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from benchmarks.measure import Result, compare
from midrun import SessionPool, Teams
from tests.support.postgres import Server

_CALLS = {
    "spawn": ("spawn_team", {"team_name": "crew", "members": [{"name": "ann"}]}),
    "write": ("message_teammate", {"member_name": "ann", "message": "check it"}),
}


async def latency() -> AsyncIterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield await _latency("SQLite", f"sqlite:///{folder}/sessions.db")
    with Server(fsync=True) as server:
        yield await _latency("Postgres", server.url)


async def _latency(name: str, store: str) -> Result:
    """The clock starts when the sender's model has written its call, or when `send` is called."""
    written, reached = asyncio.Queue[float](), asyncio.Queue[float]()

    async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
        now, last = time.perf_counter(), messages[-1].parts[-1]
        if "a member of the team" in (info.instructions or ""):
            reached.put_nowait(now)
        elif isinstance(last, UserPromptPart) and (call := _CALLS.get(last.content[0].content)):
            written.put_nowait(time.perf_counter())
            yield {0: DeltaToolCall(call[0], json.dumps(call[1]))}
            return
        yield "done"

    async with SessionPool(Agent(FunctionModel(stream_function=stream), capabilities=[Teams()]), store=store) as pool:
        leads = (pool.session(f"lead{number}") for number in range(1_000))

        async def sample(from_agent: bool) -> float:
            lead = next(leads)  # A new team each time, so that both are measured on the same short history.
            await lead.send("spawn")
            member = lead.teammate((await lead.wait_team()).members[0].session)
            written.get_nowait()
            start = time.perf_counter()
            if from_agent:
                await lead.send("write")
                start = await written.get()
            else:
                await member.send("check it", mode="steer")
            end = await reached.get()
            await lead.wait_team()
            return (end - start) * 1e3

        work = f"A message from one agent to an idle one's request, {name}"
        return await compare(work, lambda: sample(True), "a plain send", lambda: sample(False), "ms", 31, at_most=3)
