"""The routes. Each one passes a checked request to the session; its docstring is its summary in OpenAPI."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from starlette.responses import Response, StreamingResponse

from midrun.model import tasks
from midrun.model.codec import dumps
from midrun.model.errors import InvalidMessageError
from midrun.model.message import QueuedMessage
from midrun.model.status import Status
from midrun.session import access
from midrun.session.handle import SessionHandle
from midrun.views.http import bodies

if TYPE_CHECKING:
    from midrun.session.pool import SessionPool
    from midrun.session.session import Session

_HEARTBEAT_SECONDS = 15
_DONE = {"ok": True}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    """Takes the session or pool, the path's parameters, and `request` if `takes` is set."""
    gives: Any
    takes: type[bodies.Body] | None = None
    status: int = 200
    needs_session: bool = True
    """Whether an id that has never had a message is an error."""


async def send(session: SessionHandle, request: bodies.NewMessage) -> dict[str, Any]:
    """Send a message. With a database, 202 means that it is committed."""
    options = {name: getattr(request, name) for name in ("mode", "delivery_mode", "key", "interrupt", "subagent")}
    content = await asyncio.to_thread(request.content) if request.attachments else request.text
    metadata = {**(request.metadata or {}), "source": request.source}
    message = await session.send(content, metadata=metadata, expect_turn=request.expect_turn, **options)
    return {"id": message.id, "delivery": message.delivery}


async def pending(session: SessionHandle) -> dict[str, Any]:
    """List the queued and held messages, in the order they go in."""
    return _listed(await session.queue.pending())


async def get(session: SessionHandle, id: str, request: bodies.WaitQuery) -> dict[str, Any]:
    """Get one message, with its state and, once its turn is over, the answer."""
    if request.wait:
        with suppress(TimeoutError):
            async with asyncio.timeout(request.wait):
                await session.wait_answer(id)
    message, answer = await access.with_answer(session, id)
    return bodies.shown(message) | {"answer": answer and asdict(answer)}


async def change(session: SessionHandle, id: str, request: bodies.MessageChange) -> dict[str, Any]:
    """Edit or move a waiting message, or change its priority."""
    if not request.model_fields_set:
        raise InvalidMessageError("give at least one of text, priority and before")
    changes = {name: getattr(request, name) for name in request.model_fields_set}
    return bodies.shown(await access.change_from_outside(session, id, changes))


async def withdraw(session: SessionHandle, id: str) -> dict[str, Any]:
    """Take a waiting message back."""
    return bodies.shown(await session.queue.withdraw(id))


async def events(session: SessionHandle, request: bodies.EventsQuery) -> Response:
    """Follow the session as server-sent events."""
    latest = (await session.status()).last_event
    after = min(request.after, latest) if request.model_fields_set else latest
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_frames(session, after), headers=headers, media_type="text/event-stream")


async def _frames(session: SessionHandle, after: int) -> AsyncIterator[str]:
    yield f"id: {after}\n\n"  # A client that is cut off before the first event still knows where to resume.
    async with aclosing(session.events(after)) as listener:
        while True:
            upcoming = asyncio.ensure_future(anext(listener, None))
            try:
                while not (await asyncio.wait([upcoming], timeout=_HEARTBEAT_SECONDS))[0]:
                    yield ": alive\n\n"
            finally:
                if not upcoming.done():
                    await tasks.stop(upcoming)
            if (event := upcoming.result()) is None:
                return
            yield f"id: {event.seq}\nevent: {event.type}\ndata: {dumps(event.to_json())}\n\n"


async def history(session: SessionHandle) -> Response:
    """Get the conversation as pydantic-ai JSON."""
    return Response(f"[{','.join(await access.stored_history(session))}]", media_type="application/json")


async def status(session: SessionHandle) -> dict[str, Any]:
    """Get the session's state, what a steer would wait for, and the open approvals."""
    return asdict(await session.status())


async def cancel(session: SessionHandle) -> dict[str, Any]:
    """End the turn, and withdraw and list the local messages. Outside ones start a fresh turn."""
    return _listed(await session.cancel())


async def stop(session: SessionHandle) -> dict[str, Any]:
    """End the turn, and hold and list all that waits."""
    return _listed(await session.stop())


async def resume(session: SessionHandle) -> dict[str, Any]:
    """Let the held messages go, and list them."""
    return _listed(await session.resume())


async def approve(session: SessionHandle, id: str, request: bodies.ApprovalAnswer) -> dict[str, Any]:
    """Allow or refuse a tool call."""
    await session.approve(id, request.approved, reason=request.reason)
    return _DONE


async def health(target: Session | SessionPool, request: bodies.HealthQuery) -> dict[str, Any]:
    """Check that the process is alive, or ready for traffic. It needs no token."""
    if request.ready:
        await access.check_ready(target)
    return _DONE


async def sessions(pool: SessionPool, request: bodies.ListQuery) -> dict[str, Any]:
    """List the sessions that changed last."""
    return {"sessions": [asdict(each) for each in await pool.sessions(request.limit)]}


async def delete(pool: SessionPool, id: str) -> dict[str, Any]:
    """Remove a session that is not running."""
    await pool.delete(id)
    return _DONE


def _listed(messages: list[QueuedMessage]) -> dict[str, Any]:
    return {"messages": list(map(bodies.shown, messages))}


HEALTH = Route("GET", "/healthz", health, bodies.Done, bodies.HealthQuery)
POOL_ROUTES = [
    Route("GET", "/sessions", sessions, bodies.Sessions, bodies.ListQuery),
    Route("DELETE", "/sessions/{id}", delete, bodies.Done),
]
SESSION_ROUTES = [
    Route("POST", "/messages", send, bodies.Accepted, bodies.NewMessage, status=202, needs_session=False),
    Route("GET", "/messages", pending, bodies.Messages),
    Route("GET", "/messages/{id}", get, bodies.Message, bodies.WaitQuery),
    Route("PATCH", "/messages/{id}", change, bodies.Message, bodies.MessageChange),
    Route("DELETE", "/messages/{id}", withdraw, bodies.Message),
    Route("GET", "/events", events, None, bodies.EventsQuery, needs_session=False),
    Route("GET", "/history", history, list[dict[str, Any]]),
    Route("GET", "/status", status, Status),
    Route("POST", "/cancel", cancel, bodies.Messages),
    Route("POST", "/stop", stop, bodies.Messages),
    Route("POST", "/resume", resume, bodies.Messages),
    Route("POST", "/approvals/{id}", approve, bodies.Done, bodies.ApprovalAnswer),
]
