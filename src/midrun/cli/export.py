"""`midrun export`"""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from midrun.cli import live, options, storage
from midrun.model.errors import NotFoundError
from midrun.views.export import markdown, save


def export(
    file: Annotated[Path | None, Argument(help="A new file. By default it is printed.", show_default=False)] = None,
    session: Annotated[
        str | None,
        Option("--session", metavar="ID", autocompletion=options.saved_sessions, help="By default the latest."),
    ] = None,
    store: options.Store = None,
    url: Annotated[
        str | None, Option("--url", envvar="MIDRUN_URL", metavar="URL", help="Ask this server instead of the store.")
    ] = None,
) -> None:
    """Write a conversation as Markdown."""

    async def read() -> str:
        if url and not store:
            async with live.find(url, None, session) as found:
                return await markdown(found.session())
        async with storage.existing_store(store) as sessions:
            for id in [session] if session else [status.id for status in await sessions.sessions(1)]:
                return await markdown(sessions.session(id))
        raise NotFoundError("there are no saved sessions here")

    if file:
        save(asyncio.run(read()), file)
    else:
        print(asyncio.run(read()), end="")
