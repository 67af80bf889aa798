"""The caps on what one owner may have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class OwnerLimits:
    """How many of each thing one owner may have, in all of their sessions. `None` lifts a cap.

    Each process counts for itself, so requests to several at the same moment can pass a cap by one for each process.
    So can an agent's own tools, by one call for each of the owner's running sessions.
    """

    sessions: int | None = 10_000
    """Forks and teammates count."""
    schedules: int | None = 100
    monitors: int | None = 50
