"""Each operation at a usual size and at ten times that. One that costs much over ten times as much has a fault."""

from __future__ import annotations

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

from benchmarks.measure import Result, compare
from midrun import LocalSession, SessionPool, events
from midrun.apps.display import export
from tests.branches.agents import do, tell, worker

Work = Callable[[LocalSession, int], Awaitable[object]]
_IN_PROPORTION = 12


async def _turns(session: LocalSession, count: int) -> None:
    for number in range(count):
        await tell(session, f"message {number}")


async def _notes(session: LocalSession, count: int) -> None:
    await tell(session, "go")
    await asyncio.gather(*(session.send(f"note {number}", mode="note") for number in range(count)))


async def _forks(session: LocalSession, count: int) -> None:
    await tell(session, "go")
    for _ in range(count):
        await session.fork(files=False)


async def _blank_lines(session: LocalSession, count: int) -> None:
    await tell(session, "first" + "\n" * count + "last")


async def _files(session: LocalSession, count: int) -> None:
    await tell(session, do(f"for n in $(seq {count}); do echo $n > f$n.txt; done"))
    await tell(session, do("echo changed > f1.txt"))


async def _turn(session: LocalSession, size: int) -> None:
    await tell(session, "one more")


async def _turn_with_listeners(session: LocalSession, count: int) -> None:
    async def listen() -> None:
        async with aclosing(session.events(after)) as listener:
            await anext(event async for event in listener if isinstance(event, events.Idle))

    after = (await session.wait_idle()).last_event
    await asyncio.gather(*(listen() for _ in range(count)), tell(session, "one more"))


async def _move_and_list(session: LocalSession, size: int) -> None:
    first, *_, last = await session.queue.pending()
    await session.queue.move(last.id, before=first.id)


async def _preview(session: LocalSession, size: int) -> None:
    await session.rewind(1, preview=True)


async def _compare_a_fork(session: LocalSession, size: int) -> None:
    await session.merge((await session.fork()).id, preview=True)


def _export(session: LocalSession, size: int) -> Awaitable[object]:
    return export.markdown(session)


CASES: dict[str, tuple[int, Work, dict[str, Work]]] = {
    "turns": (
        50,
        _turns,
        {
            "A turn": _turn,
            "The page's snapshot": lambda session, size: session.snapshot(last=60),
            "The full history": lambda session, size: session.history(full=True),
            "The checkpoints": lambda session, size: session.checkpoints(),
            "A rewind's preview": _preview,
            "An export": _export,
        },
    ),
    "waiting messages": (
        100,
        _notes,
        {
            "A send": lambda session, size: session.send("another", mode="note"),
            "Listing them and moving one": _move_and_list,
            "The page's snapshot": lambda session, size: session.snapshot(last=60),
        },
    ),
    "forks": (10, _forks, {"A turn": _turn, "Listing them": lambda session, size: session.forks()}),
    "files": (500, _files, {"A turn": _turn, "A rewind's preview": _preview, "A fork and its merge": _compare_a_fork}),
    "listeners": (200, _turn, {"A turn": _turn_with_listeners}),
    "blank lines": (1_500, _blank_lines, {"An export": _export}),
}
"""By what there is many of: how many are usual, what makes them, and the work to measure."""


async def _cpu(work: Work, session: LocalSession, size: int) -> float:
    start = time.process_time()
    await work(session, size)
    return (time.process_time() - start) * 1e3


async def tenfold() -> AsyncIterator[Result]:
    for things, (usual, make, works) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
            sizes, agents = {"many": usual * 10, "few": usual}, {}
            for name in sizes:
                (folder := Path(scratch, name)).mkdir()
                agents[name] = worker(folder)
            store, agent_for = f"sqlite:///{scratch}/sessions.db", partial(_agent_for, agents)
            async with SessionPool(store=store, agent_for=agent_for, max_pending=None) as pool:
                for name, size in sizes.items():
                    await make(pool.session(name), size)
                for what, work in works.items():
                    many, few = (partial(_cpu, work, pool.session(name), size) for name, size in sizes.items())
                    what = f"{what}, with {usual * 10:,} {things}"
                    yield await compare(what, many, f"{usual:,}", few, "ms", 3, at_most=_IN_PROPORTION)


def _agent_for(agents: dict[str, object], id: str, owner: str | None) -> object:
    return agents[id.partition(".")[0]]
