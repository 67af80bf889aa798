"""The operations that go back and branch."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from midrun.api.client import convert
from midrun.api.context import Extension, SessionContext
from midrun.api.declaration import Call, Operation, SessionId, over_http
from midrun.api.grants import Voice
from midrun.api.operations.turns import stop, wait_idle
from midrun.api.status import Status
from midrun.features.branches import forking, moves
from midrun.features.branches.busy import forks_are_busy
from midrun.features.branches.data import Checkpoint, Fork, Move, OnConflict
from midrun.features.branches.file_effects import delete_with_files
from midrun.kernel.data.errors import DamagedError, ForbiddenError
from midrun.kernel.queue import slot
from midrun.kernel.store.base import Store, read_header

_AGAIN_SECONDS = 0.1
_COPY_SECONDS = 300
"""A large workspace takes a while to copy."""


@Operation("GET", "/checkpoints", scope="read")
async def checkpoints(session: SessionContext) -> list[Checkpoint]:
    """List the checkpoints, oldest first. There is one from just before each delivered message, rewind and merge."""
    return await moves.list_checkpoints(session.store, session.id)


@Operation("POST", "/rewind", scope="control", seconds=_COPY_SECONDS)
async def rewind(
    session: SessionContext,
    checkpoint: Checkpoint | str | int,
    files: bool = True,
    *,
    conversation: bool = True,
    on_conflict: OnConflict = "refuse",
    preview: bool = False,
    seen: str | None = None,
) -> Move:
    """Take the conversation, the files or both back to a checkpoint. The present becomes one, so this can be undone.

    A running turn is stopped, its approvals are void, and waiting messages are held. Of the files, only the
    agent's changes are undone. After a kill, either nothing has changed or the next process finishes it.

    Args:
        on_conflict: For a file that the user changed as well: change nothing at all, keep that file, or overwrite it.
        preview: Only say what would happen. A conflict is then reported, not raised.
        seen: The `seen` of a preview. If the rewind would now do anything else, nothing is changed.

    Raises:
        ConflictError: There are conflicts, and `on_conflict` is `refuse`; or it is no longer what was `seen`.
        FilesError: The checkpoint's files are not to be had. The conversation still is, with `files=False`.
    """
    return await moves.rewind(
        session.store,
        session.id,
        partial(stop, session),
        checkpoint,
        files,
        conversation=conversation,
        on_conflict=on_conflict,
        preview=preview,
        seen=seen,
    )


@Operation(
    "POST", "/fork", scope="control", seconds=_COPY_SECONDS, field_names={"send": "text"}, encode=convert.as_sender
)
async def fork(
    session: SessionContext,
    checkpoint: Checkpoint | str | int | None = None,
    id: str | None = None,
    send: str | None = None,
    *,
    model: str | None = None,
    files: bool = True,
    metadata: Mapping[str, Any] | None = None,
) -> SessionId:
    """Make a new session, from a checkpoint or else from the last safe point. A running turn goes on undisturbed.

    Args:
        send: Its first message, which is the user's unless it has a source.
        model: The name of another model for it.
        files: Give it its own copy of the workspace. Without one it works in the agent's own folder.
    """
    await session.home.ready()
    async with session.room_for("session"):
        made = await forking.fork(
            session.store, session.id, checkpoint, id, send, model=model, files=files, metadata=metadata
        )
    return SessionId(made)


@over_http(fork)
async def _fork_as_caller(call: Call, *, source: str | None = None, speaker: Voice | None = None) -> Any:
    """
    Args:
        source: As for a message, like `speaker` and `metadata`.
    """
    caller, given = call.caller, call.arguments
    if given["id"] is not None:
        caller.check_session(given["id"])
    elif caller.sessions is not None and not caller.sessions.endswith("*"):
        raise ForbiddenError(f"a fork's id would be outside {caller.sessions}: give an id that the token opens")
    if given["model"] is not None:
        caller.check_scope("admin")  # As for choosing any session's model.
    if given["send"] is None:
        return await call.run(metadata=None)
    caller.check_scope("send")
    return await call.run(metadata=caller.signed(given["metadata"], source, speaker))


@Operation("GET", "/forks", scope="read", seconds=_COPY_SECONDS)
async def forks(session: SessionContext) -> list[Fork]:
    """List this session's forks, oldest first, each with its answer, its usage and its changes to the files."""
    return await forking.list_forks(session.store, session.id)


@over_http(forks)
async def _forks_that_caller_opens(call: Call) -> list[Fork]:
    return [each for each in await call.run() if call.caller.opens(each.id)]


@Operation("GET", "/forks/idle", scope="read", waits=True)
async def wait_forks(session: SessionContext) -> None:
    """`wait_idle`, and also until each fork has finished or waits for a person, and the agent has heard of it."""
    with slot.lent():
        await wait_idle(session)
        while not session.home.has_closed and await forks_are_busy(session.store, session.id):
            await asyncio.sleep(_AGAIN_SECONDS)
            await wait_idle(session)


@Operation("POST", "/merge", scope="control", seconds=_COPY_SECONDS, field_names={"fork_id": "fork"})
async def merge(
    session: SessionContext,
    fork_id: str,
    *,
    conversation: bool | None = None,
    on_conflict: OnConflict = "refuse",
    preview: bool = False,
    seen: str | None = None,
) -> Move:
    """Adopt an idle fork's conversation, and merge its files three ways. Otherwise it is like `rewind`.

    Args:
        conversation: Whether to adopt the conversation. It must be given if this one has moved on since the fork.
        on_conflict: For a file that conflicts: change nothing at all, keep that file as it is, or overwrite it.
        preview: Only say what would happen.
        seen: The `seen` of a preview. If the merge would now do anything else, nothing is changed.

    Raises:
        ConflictError: A file conflicts, or the conversation has moved on, and no choice was given; or it is no longer
            what was `seen`.
    """
    return await moves.merge(
        session.store,
        session.id,
        partial(stop, session),
        fork_id,
        conversation=conversation,
        on_conflict=on_conflict,
        preview=preview,
        seen=seen,
    )


@over_http(merge)
async def _merge_only_what_caller_opens(call: Call) -> Any:
    call.caller.check_session(call.arguments["fork_id"])
    return await call.run()


async def _parent_of(store: Store, id: str) -> str | None:
    """A fork's parent. The id that is made up for a fork names it too, though that be damaged or yet to be made."""
    with suppress(DamagedError):
        if parent := Status.of(id, await store.read(id, read_header)).forked_from:
            return parent
    return id.rpartition(".fork-")[0] or None


EXTENSION = Extension(parent_of=_parent_of, delete=delete_with_files)
