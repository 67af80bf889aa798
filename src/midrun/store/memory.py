"""The memory store: thread-safe, and gone with the process."""

from __future__ import annotations

import logging
import threading
from datetime import datetime
from typing import Any, TypeVar

from midrun.model.header import Header
from midrun.model.message import LANES
from midrun.store.base import Due, Listed, Store, Wanted, logger, run_now
from midrun.store.memory_rows import MemoryRows, Shared
from midrun.store.transaction import Rule, Transaction

T = TypeVar("T")


class MemoryStore(Store):
    durable = False

    def __init__(self, *, events: bool) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._sessions: dict[str, MemoryRows] = {}
        self._shared = Shared(self.leases, events)

    async def transact(self, session: str, rule: Rule[T], *args: Any) -> T:
        with self._lock:  # The rule never suspends, so the lock is never held across a switch of tasks.
            rows = self._sessions.get(session) or MemoryRows(session, self._shared)
            tx = Transaction(session, rows.header, rows)
            result = await rule(tx, *args)
            if not tx.dirty:
                return result
            rows.apply(tx)
            self._sessions[session] = rows
        if self._watches or self.on_work or self.on_effect or logger.isEnabledFor(logging.INFO):
            self._committed(tx)
        return result

    def transact_sync(self, session: str, rule: Rule[T], *args: Any) -> T:
        return run_now(self.transact(session, rule, *args))

    def peek(self, session: str) -> Header | None:
        return rows.header if (rows := self._sessions.get(session)) else None

    async def sessions(self, limit: int) -> list[Listed]:
        with self._lock:
            used = [
                Listed(id, rows.updated, rows.header) for id, rows in self._sessions.items() if rows.header.last_event
            ]
        return sorted(used, key=lambda listed: -listed.updated)[:limit]

    async def look(self, wanted: Wanted) -> tuple[list[str], list[Due]]:
        with self._lock:
            unattended = [
                (rows.updated, id)
                for id, rows in self._sessions.items()
                if rows.header.has_work and rows.header.owner not in self.leases
                if rows.header.agent in (None, wanted.agent)
            ]
            due = [
                due for rows in self._sessions.values() for due in rows.due(wanted.until) if due.kind in wanted.kinds
            ]
        return [id for _, id in sorted(unattended)[: wanted.sessions]], sorted(due, key=lambda d: d.at)[
            : wanted.effects
        ]

    async def depth(self) -> int:
        with self._lock:
            return sum(rows.header.pending(lane) for rows in self._sessions.values() for lane in LANES)

    async def delete(self, session: str) -> bool | None:
        with self._lock:
            if (rows := self._sessions.get(session)) is None:
                return None
            if rows.header.owner in self.leases:
                return False
            del self._sessions[session]
            self._shared.free(rows.header.line, {other.header.line for other in self._sessions.values()})
        self._deleted(session, rows.header.line)
        return True

    async def prune(self, before: datetime) -> None:
        with self._lock:
            for rows in self._sessions.values():
                rows.prune(before.timestamp())
