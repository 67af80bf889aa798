"""A worker's room for sessions, shared fairly between their owners."""

from __future__ import annotations

from collections import Counter

_SHARE = 2
"""An owner takes another slot only while it holds fewer than this many for each that is free. So one owner alone
gets two thirds of them, and there is nearly always a slot for someone new."""


class Slots:
    """Sessions with no owner have no limit but the worker's size."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._owners: dict[str, str | None] = {}
        """By the id of each session that has a slot."""
        self._waits = Counter[str]()
        """The sessions that only wait, and so have lent their slots."""

    @property
    def free(self) -> int:
        return self.size - len(self._owners) + len(self._waits)

    def take(self, session: str, owner: str | None) -> bool:
        """Give the session a slot, or let it keep its own now that its owner is known, unless that would be unfair.

        A rule may call it: it can be repeated, and be called from a store's thread.
        """
        others = [each for id, each in self._owners.copy().items() if id != session and id not in self._waits]
        free = self.size - len(others)
        if free <= 0 or (owner is not None and others.count(owner) >= _SHARE * free):
            return False
        self._owners[session] = owner
        return True

    def held_by(self, owner: str) -> int:
        return sum(each == owner and id not in self._waits for id, each in self._owners.copy().items())

    def lend(self, session: str, change: int) -> None:
        """Count the start (1) or the end (-1) of a wait."""
        self._waits[session] += change
        self._waits = +self._waits

    def give_back(self, session: str) -> None:
        del self._owners[session], self._waits[session]
