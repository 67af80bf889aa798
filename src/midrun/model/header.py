"""The small record that every transaction on a session reads first."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from midrun.model.message import LANES, Lane, Outcome, Priority, State


def _no_messages() -> dict[State, dict[Lane, int]]:
    return {"queued": dict.fromkeys(LANES, 0), "held": dict.fromkeys(LANES, 0), "claimed": dict.fromkeys(LANES, 0)}


@dataclass
class Header:
    """Everything about a session but its messages, events and history.

    Only `counts` changes in place. The other containers are replaced whole, so copies may share them.
    """

    version: int = 0
    """Grows with every commit. 0 means that the session has never been written."""
    counts: dict[State, dict[Lane, int]] = field(default_factory=_no_messages)
    interrupts: int = 0
    """How many queued steers ask to interrupt."""
    position: int = 0
    """The last position given to a message."""
    settled: int = 0
    """How many messages have ever been delivered or withdrawn."""
    last_event: int = 0

    owner: str | None = None
    """The reader's token. It is new for every lease, so it fences out every earlier reader."""
    last_write: str | None = None
    """Names the reader's last commit, so that it can tell whether an unconfirmed one went through."""

    # The rest matters only when a session runs on this queue.
    title: str = ""
    turn: int = 0
    running: bool = False
    """Whether that turn is unfinished. It stays so through a crash, for the next reader to go on with."""
    paused: bool = False
    """Whether the unfinished turn waits for `resume()`."""
    ending: Outcome | None = None
    """Set when the unfinished turn has been told to end, until its reader has saved its work."""
    opening: Priority | None = None
    """The priority of the message that starts the turn, until it is delivered. No steer overtakes it."""
    takeovers: int = 0
    """How many readers have died during this turn."""
    history_version: int = 0
    error: str | None = None
    waiting: dict[str, Any] | None = None
    approvals: dict[str, dict[str, Any]] = field(default_factory=dict)
    subagents: dict[str, dict[str, Any]] = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)

    def pending(self, lane: Lane) -> int:
        return self.counts["queued"][lane] + self.counts["held"][lane]

    @property
    def has_queued(self) -> bool:
        queued = self.counts["queued"]
        return bool(queued["steering"] or queued["follow_up"])

    @property
    def in_turn(self) -> bool:
        """Whether a turn is under way and will take steers."""
        return self.running and not self.paused and not self.ending

    @property
    def has_work(self) -> bool:
        """Whether a reader has anything to do."""
        return (self.running and not self.paused) or self.has_queued

    def copy(self) -> Header:
        header = object.__new__(Header)
        header.__dict__ = vars(self) | {"counts": {state: dict(lanes) for state, lanes in self.counts.items()}}
        return header

    def dump(self) -> str:
        """JSON of the fields that differ from their defaults, which are therefore part of the stored format."""
        return _encode({name: value for name, value in vars(self).items() if value != _DEFAULTS[name]})

    @staticmethod
    def load(encoded: str | None) -> Header:
        if not encoded:
            return Header()
        header = object.__new__(Header)
        header.__dict__ = _DEFAULTS | json.loads(encoded)
        return header.copy() if header.counts is _DEFAULTS["counts"] else header


_DEFAULTS = vars(Header())
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
