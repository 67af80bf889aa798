"""Runs the benchmarks and prints a Markdown table: python -m benchmarks [NAME ...]"""

import asyncio
import os
import sys

os.environ["PYDANTIC_AI_NO_BANNER"] = os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Start-up is measured as installed, with bytecode.

from benchmarks import (
    branches,
    clocks,
    commands,
    hosts,
    library,
    owners,
    parked,
    postgres,
    scale,
    teams,
    tenfold,
    terminal,
    turns,
    web,
)

BENCHMARKS = {
    "overhead": library.overhead,
    "hosts": hosts.empty_queue,
    "backlog": library.backlog,
    "interrupt": library.interrupt,
    "memory": library.memory,
    "saving": library.saving,
    "turn": turns.stored_turn,
    "durable-step": turns.durable_step,
    "listeners": turns.listeners,
    "owners": owners.flood,
    "tenfold": tenfold.tenfold,
    "parked": parked.parked,
    "teams": teams.latency,
    "fork": branches.forking,
    "checkpoint": branches.checkpoint,
    "http": commands.http,
    "command": commands.start_up,
    "terminal": terminal.start_up,
    "keystroke": terminal.keystroke,
    "web": web.opening,
    "postgres-sends": postgres.sends,
    "postgres-wake": postgres.wake,
    "postgres-many": scale.many_sessions,
    "postgres-idle": postgres.idle_sessions,
    "schedules": clocks.schedules,
    "monitor": clocks.monitor,
}


async def show(name: str) -> None:
    async for result in BENCHMARKS[name]():
        print(result, flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"choose from: {' '.join(BENCHMARKS)}")
    print("| work | midrun | against | ratio | target |\n|---|---|---|---|---|")
    for name in names:
        asyncio.run(show(name))
