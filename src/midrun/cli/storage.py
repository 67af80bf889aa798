"""Which store and which session a command opens."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from midrun.model.errors import InvalidMessageError, NotFoundError, SessionStateError, StoreError
from midrun.model.folder import FOLDER, private_folder
from midrun.session.access import list_sessions
from midrun.session.session import Session
from midrun.store import open_store
from midrun.store.base import Store

_FILE = "sessions.db"


def store_url(given: str | None) -> str:
    """`given`, or the default store in this folder."""
    try:
        return given or f"sqlite:///{private_folder(Path.cwd()) / _FILE}"
    except OSError as error:
        raise StoreError(f"cannot keep sessions in {FOLDER} ({error.strerror}): pass --store") from None


@asynccontextmanager
async def existing_store(given: str | None) -> AsyncIterator[Store]:
    """The store, for a look at it. Where there is none, none is made."""
    default = Path.cwd() / FOLDER / _FILE
    store = open_store(given or (f"sqlite:///{default}" if default.exists() else None))
    try:
        yield store
    finally:
        await store.close()


async def session_id(store: str | None, given: str | None, latest: bool) -> str | None:
    if not latest:
        return given
    if given:
        raise InvalidMessageError("give --continue or --session, not both")
    async with existing_store(store) as opened:
        for status in await list_sessions(opened, 1):
            return status.id
    raise NotFoundError("there is no session to continue here")


def check_runs_here(session: Session) -> None:
    if not session.runs_here:
        raise SessionStateError(
            f"session {session.id} is open in another process. If that one listens, use `midrun send`."
        )
