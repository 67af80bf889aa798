"""A pool's sessions."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from midrun.model.status import Status
from midrun.session.api import SessionsAPI
from midrun.views.http.bodies import DONE, Done, Parameters, Reply
from midrun.views.http.routing import Router

router = Router("pool")


class ListQuery(Parameters):
    limit: int = Field(default=100, ge=1, le=10_000)


class Sessions(Reply):
    sessions: list[Status]


@router.get("/sessions", "read", Sessions)
async def sessions(pool: SessionsAPI, query: Annotated[ListQuery, Query()]) -> dict[str, Any]:
    """List the sessions that changed last."""
    return {"sessions": [asdict(each) for each in await pool.sessions(query.limit)]}


@router.delete("/sessions/{id}", "admin", Done)
async def delete(pool: SessionsAPI, id: str) -> dict[str, Any]:
    """Remove a session that is not running."""
    await pool.delete(id)
    return DONE
