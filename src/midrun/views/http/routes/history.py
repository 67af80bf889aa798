"""The conversation so far."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Query, Response

from midrun.model.status import Status
from midrun.session.api import SessionAPI
from midrun.views.data import shown_snapshot
from midrun.views.http.bodies import Message, Reply
from midrun.views.http.routing import Router

router = Router()


class Snapshot(Reply):
    status: Status
    messages: list[Message]
    """Those that are queued, held or claimed."""
    history: list[dict[str, Any]]
    """Without the bytes of large attachments."""


@router.get("/history", "read", list[dict[str, Any]])
async def history(
    session: SessionAPI, full: Annotated[bool, Query(description="Include what was compacted away.")] = False
) -> Response:
    """Get the conversation as pydantic-ai JSON."""
    return Response(await session.history_json(full), media_type="application/json")


@router.get("/snapshot", "read", Snapshot)
async def snapshot(session: SessionAPI) -> dict[str, Any]:
    """Get the status, messages and conversation at one moment. Follow it with the events after `last_event`."""
    return shown_snapshot(await session.snapshot())
