"""What the views need of a session beyond its public methods. These are functions so that they stay private."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from midrun.model.errors import NotFoundError, SessionStateError, StoreError
from midrun.model.events import TurnEnded
from midrun.model.message import PENDING, Content, QueuedMessage
from midrun.model.status import Status
from midrun.model.validation import checked_content, checked_metadata
from midrun.rules import messages as rules
from midrun.rules import turns as turn_rules
from midrun.session.handle import SessionHandle, status_of
from midrun.store.base import Store, Transaction, read_header

if TYPE_CHECKING:
    from midrun.session.pool import SessionPool
    from midrun.session.session import Session


def store_of(session: SessionHandle) -> Store:
    return session._store


async def stored_history(session: SessionHandle) -> list[str]:
    """The conversation as one JSON text a message."""
    return [body for _, body in await session._store.read(session.id, lambda tx: tx.read("history"))]


async def snapshot(session: SessionHandle) -> tuple[Status, list[QueuedMessage], list[str]]:
    """The status, the unsettled messages and the stored history, all at one moment."""

    async def look(tx: Transaction) -> tuple[Status, list[QueuedMessage], list[str]]:
        history = [body for _, body in await tx.read("history")]
        return status_of(session.id, tx.header), await rules.select(tx, [*PENDING, "claimed"]), history

    return await session._store.read(session.id, look)


async def with_answer(session: SessionHandle, message_id: str) -> tuple[QueuedMessage, TurnEnded | None]:
    return (await session._store.read(session.id, turn_rules.outcome_of, message_id))[:2]


async def change_from_outside(session: SessionHandle, message_id: str, changes: dict[str, Any]) -> QueuedMessage:
    """Change a message's `text`, `priority` or place (`before`) in one step. Edited text no longer counts as local."""
    if "text" in changes:
        old = await session.queue.get(message_id)
        changes = changes | {"content": checked_content(with_text(old.content, changes["text"]))}
        if old.metadata.get("source") is None:
            changes["metadata"] = checked_metadata({**old.metadata, "source": "http"})
            changes["speaker"] = "outside"
    return await session._store.transact(session.id, rules.change, message_id, changes, session.queue.max_pending)


def with_text(content: Content, text: str) -> Content:
    """`content` with what the sender wrote replaced, and its attachments kept."""
    if isinstance(content, str):
        return text
    from midrun.model.attached import name_of

    return [text, *filter(name_of, content)]


async def existing(session: SessionHandle) -> Status:
    """The status of a session that has had a message. Any other id is taken for a slip."""
    status = await session.status()
    if not status.last_event:
        raise NotFoundError(f"no session has the id {session.id!r}")
    return status


async def list_sessions(store: Store, limit: int) -> list[Status]:
    """The sessions that changed last, less those that were opened and never had a message."""
    asked = limit + 1
    while True:
        found = await store.sessions(asked)
        used = [status_of(name, header, updated) for name, updated, header in found if header.last_event]
        if len(used) >= limit or len(found) < asked:
            return used[:limit]
        asked *= 4


async def delete_session(store: Store, session_id: str) -> None:
    async def look(tx: Transaction) -> tuple[int, bool]:
        return tx.header.version, tx.header.owner is not None and tx.leased()

    version, in_use = await store.read(session_id, look)
    if not version:
        raise NotFoundError(f"no session has the id {session_id!r}")
    if in_use or not await store.delete(session_id, version):
        raise SessionStateError(f"session {session_id} is in use: stop it or close it first")


async def put_away(session: Session) -> Status:
    """Close the session so that no worker takes it up before someone resumes it. One with no message is removed."""

    async def pause(tx: Transaction) -> Status:
        if tx.header.owner is None:
            await turn_rules.pause(tx)
        return status_of(session.id, tx.header)

    await session.close()
    try:
        status = await session._store.transact(session.id, pause)
        if not status.last_event:
            with suppress(NotFoundError, SessionStateError):
                await delete_session(session._store, session.id)
        return status
    finally:
        await session._store.close()


async def check_ready(target: Session | SessionPool) -> None:
    """Raise `StoreError` unless this process should be sent traffic."""
    if target._closing:
        raise StoreError("this worker is shutting down")
    await target._store.read("-", read_header)
