"""What `midrun rewind`, `fork`, `merge` and `diff` share."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import typer

from midrun.cli import live
from midrun.model.branches import OnConflict
from midrun.model.errors import ConflictError, InvalidMessageError, NotFoundError
from midrun.model.folder import FOLDER
from midrun.session.api import SessionAPI

Session = Annotated[
    str | None,
    typer.Option("--session", metavar="ID", help="By default the live session here, or the last that is not a fork."),
]
Preview = Annotated[bool, typer.Option("--preview", help="Show what would happen, and change nothing.")]
KeepMine = Annotated[bool, typer.Option("--keep-mine", help="Leave each conflicting file as it is.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Overwrite each conflicting file. It can be undone.")]
FilesOnly = Annotated[bool, typer.Option("--files-only", help="Leave the conversation as it is.")]


def on_conflict(keep_mine: bool, overwrite: bool) -> OnConflict:
    if keep_mine and overwrite:
        raise InvalidMessageError("give --keep-mine or --overwrite, not both")
    return "keep" if keep_mine else "overwrite" if overwrite else "refuse"


@asynccontextmanager
async def find(
    url: str | None, store: str | None, id: str | None, parent_of: str | None = None
) -> AsyncIterator[tuple[SessionAPI, live.Found]]:
    """These commands need no worker, so this folder's own store will do, if it has one."""
    here = Path.cwd()
    named = url or store or os.environ.get("MIDRUN_URL") or os.environ.get("MIDRUN_STORE")
    folder = next((each for each in (here, *here.parents) if (each / FOLDER / "sessions.db").exists()), None)
    if not named and folder:
        store = f"sqlite:///{folder / FOLDER / 'sessions.db'}"
    async with live.find(url, store, id) as found:
        if found.id is None and parent_of:
            found.id = (await found.sessions.session(parent_of).status()).forked_from
            if found.id is None:
                raise NotFoundError(f"no fork has the id {parent_of!r}: see `midrun diff --stat`")
        statuses = await found.statuses()
        if found.id is None:
            if named:
                raise InvalidMessageError("there are many sessions here, so name one with --session ID")
            statuses = [status for status in statuses if not status.forked_from]
        if not statuses:
            raise NotFoundError("there is no session here")
        try:
            yield found.sessions.session(statuses[0].id), found
        except ConflictError as error:
            hints = ["--keep-mine or --overwrite"] * ("files conflict" in str(error))
            hints += ["--adopt or --files-only"] * ("has moved on" in str(error))
            raise ConflictError(f"{error}\nPass {', and '.join(hints)}.") from None
