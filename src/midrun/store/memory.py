"""The memory store: thread-safe, and gone with the process."""

from __future__ import annotations

import threading
import time
from bisect import bisect_left, insort
from collections import deque
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from midrun.model.codec import dump_entry
from midrun.model.header import Header
from midrun.model.message import LANES, SETTLED, Lane, QueuedMessage, State, lane_of
from midrun.store.base import KEEP_EVENTS, KEEP_SETTLED, Log, Rule, Store, Transaction, run_now

T = TypeVar("T")

_order = attrgetter("position", "id")


class _Session(Transaction):
    """One session's rows. It is its own transaction: a rule checks before it writes, so nothing needs undoing."""

    def __init__(self, leases: dict[str, str], keep_events: int) -> None:
        super().__init__(Header())
        self.updated = 0.0
        self._leases = leases
        self._messages: dict[str, QueuedMessage] = {}
        self._keys: dict[str, str] = {}
        self._lines = {state: {lane: deque[QueuedMessage]() for lane in LANES} for state in self.header.counts}
        self._settled = deque[str]()
        self._logs: dict[Log, deque[tuple[int, str | QueuedMessage]]] = {
            "events": deque(maxlen=keep_events),
            "turns": deque(maxlen=KEEP_SETTLED),
            "history": deque(),
        }

    async def get(self, message_id: str) -> QueuedMessage | None:
        return self._messages.get(message_id)

    async def find(self, key: str) -> QueuedMessage | None:
        return self._messages.get(self._keys.get(key, ""))

    async def select(self, state: State, lane: Lane, limit: int | None = None) -> list[QueuedMessage]:
        return list(islice(self._lines[state][lane], limit))

    async def read(self, log: Log, after: int = 0, limit: int | None = None) -> list[tuple[int, str]]:
        entries = self._logs[log]
        start = max(0, after + 1 - entries[0][0]) if entries else 0
        wanted = range(start, len(entries))[:limit]
        return [(number, dump_entry(body)) for number, body in map(entries.__getitem__, wanted)]

    def leased(self) -> bool:
        return self.header.owner in self._leases

    def _put(self, old: QueuedMessage | None, new: QueuedMessage) -> None:
        self._messages[new.id] = new
        if old is not None:
            line = self._lines[old.state][lane_of(old)]
            del line[0 if line[0].id == old.id else bisect_left(line, _order(old), key=_order)]
        elif new.key is not None:
            self._keys[new.key] = new.id
        if new.state in SETTLED:
            self._settle(new)
            return
        line = self._lines[new.state][lane_of(new)]
        if not line or line[-1].position < new.position:
            line.append(new)
        else:
            insort(line, new, key=_order)

    def _settle(self, message: QueuedMessage) -> None:
        self._settled.append(message.id)
        if len(self._settled) > KEEP_SETTLED:
            forgotten = self._messages.pop(self._settled.popleft())
            if forgotten.key is not None:
                del self._keys[forgotten.key]

    def _write(self, log: Log, number: int, body: str | QueuedMessage) -> None:
        entries = self._logs[log]
        if entries and number <= entries[-1][0]:
            entries[number - entries[0][0]] = (number, body)
        else:
            entries.append((number, body))

    def _truncate(self, log: Log, length: int) -> None:
        entries = self._logs[log]
        while entries and entries[-1][0] > length:
            entries.pop()


class MemoryStore(Store):
    def __init__(self, *, events: bool) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._sessions: dict[str, _Session] = {}
        self._keep_events = KEEP_EVENTS if events else 0

    async def transact(self, session: str, rule: Rule[T], *args: Any) -> T:
        with self._lock:  # The rule never suspends, so the lock is never held across a switch of tasks.
            tx = self._sessions.get(session) or _Session(self.leases, self._keep_events)
            result = await rule(tx, *args)
            if not tx.dirty:
                return result
            self._sessions[session] = tx
            header = tx.header
            header.version += 1
            moved, tx.moved, tx.dirty, tx.updated = tx.moved, [], False, time.time()
            if self._watches:
                header = header.copy()
        self._publish(session, header, moved)
        return result

    def transact_sync(self, session: str, rule: Rule[T], *args: Any) -> T:
        return run_now(self.transact(session, rule, *args))

    def peek(self, session: str) -> Header | None:
        return tx.header if (tx := self._sessions.get(session)) else None

    async def sessions(self, limit: int) -> list[tuple[str, float, Header]]:
        with self._lock:
            latest = sorted(self._sessions.items(), key=lambda item: -item[1].updated)[:limit]
            return [(session, tx.updated, tx.header.copy()) for session, tx in latest]

    async def unattended(self, limit: int) -> list[str]:
        with self._lock:
            found = [
                (tx.updated, name) for name, tx in self._sessions.items() if tx.header.has_work and not tx.leased()
            ]
        return [name for _, name in sorted(found)[:limit]]

    async def depth(self) -> int:
        with self._lock:
            return sum(tx.header.pending(lane) for tx in self._sessions.values() for lane in LANES)

    async def delete(self, session: str, version: int) -> bool:
        with self._lock:
            tx = self._sessions.get(session)
            return tx is not None and tx.header.version == version and bool(self._sessions.pop(session))
