"""Asks whoever runs the conversation whether a tool call may go ahead."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeAlias

from pydantic_ai import DeferredToolRequests, DeferredToolResults, ToolDenied
from pydantic_ai.messages import ToolCallPart

Approver: TypeAlias = Callable[[ToolCallPart], Awaitable[bool | ToolDenied | None]]
"""`None` leaves the call to a later handler. A session gives that for its agent's own calls, which park the turn."""

session_approver: ContextVar[Approver | None] = ContextVar("midrun_approver", default=None)
"""Set while a session runs a turn. Unlike a run's capabilities, it reaches that turn's subagents."""


async def ask(approver: Approver, requests: DeferredToolRequests) -> DeferredToolResults | None:
    """Put every approval in `requests` to `approver` at once, so that they can be answered in any order."""
    if not requests.approvals:
        return None
    answers = await asyncio.gather(*map(approver, requests.approvals))
    given = zip(requests.approvals, answers, strict=True)
    return DeferredToolResults(approvals={call.tool_call_id: answer for call, answer in given if answer is not None})
