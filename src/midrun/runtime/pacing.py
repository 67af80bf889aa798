"""Keeps one owner's many sessions from taking all of a worker's CPU."""

from __future__ import annotations

import asyncio
import math
import time
from weakref import WeakValueDictionary

FEW_SESSIONS = 4
"""An owner with no more than this many at work is never slowed."""
_PROBE_SECONDS = 0.002
_LONGEST_WAIT_SECONDS = 0.25
_ALONE_SECONDS = 10.0
"""An owner whose requests have been the only ones for this long is in no one's way."""


class Pacer:
    """Lets a busy owner's model requests start one at a time, each when the event loop has nothing else to do.

    Slots alone are not enough: sessions whose steps are quick can fill the loop from a few dozen of them, and then
    every step of everyone else waits behind theirs.
    """

    def __init__(self) -> None:
        self._lines = WeakValueDictionary[str, asyncio.Lock]()
        self._last_owner: str | None = None
        self._last_shared = -math.inf
        """When a request last followed one of another owner."""

    async def before_request(self, owner: str | None, sessions_at_work: int) -> None:
        if owner != self._last_owner:
            self._last_owner, self._last_shared = owner, time.monotonic()
        if owner is None or sessions_at_work <= FEW_SESSIONS or time.monotonic() - self._last_shared > _ALONE_SECONDS:
            return
        async with self._lines.setdefault(owner, asyncio.Lock()):
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while await _is_loop_busy() and time.monotonic() < deadline:
                pass


async def _is_loop_busy() -> bool:
    """A loop that has time to spare sleeps, and so uses almost no CPU."""
    before = time.thread_time()
    await asyncio.sleep(_PROBE_SECONDS)
    return time.thread_time() - before > _PROBE_SECONDS / 4
