"""`midrun sessions`"""

from __future__ import annotations

import asyncio
import time
from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Argument, Option

from midrun.cli import options, storage
from midrun.cli.printer import Printer
from midrun.cli.queue import print_messages
from midrun.client.blocking import Client
from midrun.client.wire import Json
from midrun.model.codec import dumps
from midrun.model.errors import InvalidMessageError, NotFoundError
from midrun.model.text import one_line
from midrun.views.data import shown_snapshot
from midrun.views.replay import replay


def sessions(
    action: Annotated[Literal["list", "show", "delete"], Argument(case_sensitive=False)] = "list",
    id: Annotated[str | None, Argument(help="The session to show or delete.", show_default=False)] = None,
    limit: Annotated[int, Option(min=1, max=10_000, metavar="N", help="How many to list, latest first.")] = 50,
    store: options.Store = None,
    url: Annotated[
        str | None, Option("--url", envvar="MIDRUN_URL", metavar="URL", help="Ask this server instead of the store.")
    ] = None,
    session: Annotated[str | None, Option("--session", metavar="ID", help="The same as ID.")] = None,
    as_json: options.Json = False,
) -> None:
    """List, show or delete saved sessions."""
    id = id or session
    if (id is None) != (action == "list"):
        raise InvalidMessageError("use: midrun sessions [show ID | delete ID]")
    if url and not store:
        result = _ask_server(url, action, id, limit)
    else:
        result = asyncio.run(_ask_store(store, action, id, limit))
    if as_json:
        print(dumps(result))
    elif action == "list":
        for status in result["sessions"]:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(status["updated"]))
            waiting = status["queued"] + status["held"]
            print(
                f"{status['id']:8}  {when}  {status['state']:7}  {waiting:3} waiting  {one_line(status['title'], 60)}"
            )
        if not result["sessions"]:
            print("There are no saved sessions here.")
    elif action == "show":
        printer = Printer(as_json=False)
        for event in replay(result["history"]):
            printer.show(event)
        print_messages(result["messages"], "Nothing waits.")
    else:
        print(f"Deleted {id}.")


def _ask_server(url: str, action: str, id: str | None, limit: int) -> Json:
    with Client(url, session=id) as client:
        if id is None:
            return {"sessions": client.sessions(limit)}
        if action == "show":
            return {"status": client.status(), "messages": client.pending(), "history": client.history()}
        client.delete(id)
        return {"ok": True}


async def _ask_store(url: str | None, action: str, id: str | None, limit: int) -> dict[str, Any]:
    async with storage.existing_store(url) as sessions:
        if id is None:
            return {"sessions": [asdict(status) for status in await sessions.sessions(limit)]}
        if action == "show":
            snapshot = await sessions.session(id).snapshot()
            if not snapshot.status.last_event:
                raise NotFoundError(f"no session has the id {id!r}")
            return shown_snapshot(snapshot)
        await sessions.delete(id)
        return {"ok": True}
