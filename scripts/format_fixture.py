"""Dumps a small store in today's format, for both databases: python -m scripts.format_fixture FOLDER

Run it once for each new format, into `tests/fixtures/format-N`. An existing fixture is never made again.
"""

import asyncio
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from pydantic_ai import BinaryImage

from midrun import RefusedError, Reply, Session, SessionPool, events
from tests.support import postgres
from tests.support.asking import asking_agent
from tests.support.scripted import Gate, Script, agent_with, call, next_event


async def fill(url: str) -> None:
    """One finished turn, one that is cut short, and a message in each state that outlasts a process."""
    await fill_outbox(url)  # First, or its pool would go on with the unfinished turn.
    tool = Gate()
    model = Script(call("work"), "first answer", call("slow"))
    async with Session(agent_with(model, {"slow": tool}), store=url, id="old") as session:
        await session.wait_answer((await session.send("first 🙂", key="first")).id)
        await session.inject_external_message("second", source="ci")
        await tool.arrival()
        await session.queue.withdraw((await session.send("withdrawn", key="withdrawn")).id)
        await session.send(["held", BinaryImage(b"\x89PNG\0", media_type="image/png")], metadata={"ticket": 7})
        await session.queue.hold()
        await session.inject_external_message("queued\0", source="slack", mode="steer")


async def fill_outbox(url: str) -> None:
    """A session with a reply that is stuck, a fork, a schedule and a parked turn; and a token."""

    async def refuse(reply: Reply) -> None:
        raise RefusedError("no such ticket")

    agent = asking_agent(Script("first answer", call("deploy", to="staging")))
    async with SessionPool(agent, store=url, retention=None, destinations={"desk": refuse}) as pool:
        session = pool.session("owing")
        listener = session.events(0)
        await session.send(["look", BinaryImage(b"\x89PNG" * 1_000, media_type="image/png")], reply_to={"to": "desk"})
        await next_event(listener, events.EffectFailed)
        await session.fork(id="branch")
        await session.schedule("happy new century", at="2100-01-01T00:00:00Z")
        await session.send("ship it")
        await next_event(listener, events.ApprovalRequested)
        await pool.tokens.create("ci", "build-*")


def main(target: Path) -> None:
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(f"sqlite:///{folder}/store.db"))
        db = sqlite3.connect(f"{folder}/store.db")
        stamps = [
            f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in ("user_version", "application_id")
        ]
        (target / "sqlite.sql").write_text("\n".join([*db.iterdump(), *stamps, ""]))
    with postgres.Server() as server:
        asyncio.run(fill(server.url))
        command = [postgres.find_binaries() / "pg_dump", "--inserts", "--no-owner", server.url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        (target / "postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\.*|)\n", "", dump))


if __name__ == "__main__":
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    main(Path(sys.argv[1]))
