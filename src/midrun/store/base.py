"""The protocol between the rules and the stores.

A store keeps rows and makes transactions atomic. It knows no rule. A rule is a coroutine function that
takes a `Transaction`. It awaits nothing but that transaction, reads and checks before it writes, and
changes nothing outside it, because a store may run it on another thread, or more than once.
"""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypeVar

from midrun.model.header import Header
from midrun.model.message import SETTLED, Lane, QueuedMessage, State, lane_of, new_id, queued_source

T = TypeVar("T")
Rule: TypeAlias = Callable[..., Awaitable[T]]
Log: TypeAlias = Literal["events", "history", "turns"]
"""A session's numbered lists of JSON texts."""

KEEP_SETTLED = 5_000
KEEP_EVENTS = 5_000

logger = logging.getLogger("midrun")


class Transaction(ABC):
    """One session, to the exclusion of every other writer. Reads need not see this transaction's writes."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.dirty = False
        self.moved: list[QueuedMessage] = []
        """The messages that changed state."""

    @abstractmethod
    async def get(self, message_id: str) -> QueuedMessage | None: ...

    @abstractmethod
    async def find(self, key: str) -> QueuedMessage | None: ...

    @abstractmethod
    async def select(self, state: State, lane: Lane, limit: int | None = None) -> list[QueuedMessage]:
        """The first unsettled messages in that state and lane, by position."""

    @abstractmethod
    async def read(self, log: Log, after: int = 0, limit: int | None = None) -> list[tuple[int, str]]: ...

    @abstractmethod
    def leased(self) -> bool:
        """Whether the header's owner is alive and its lease holds."""

    @abstractmethod
    def _put(self, old: QueuedMessage | None, new: QueuedMessage) -> None: ...

    @abstractmethod
    def _write(self, log: Log, number: int, body: str | QueuedMessage) -> None: ...

    @abstractmethod
    def _truncate(self, log: Log, length: int) -> None: ...

    def put(self, old: QueuedMessage | None, new: QueuedMessage) -> QueuedMessage:
        """Replace `old` with `new`, keeping the header's counts true and recording the event."""
        header = self.header
        if old is not None:
            header.counts[old.state][lane_of(old)] -= 1
            if old.interrupt and old.state == "queued":
                header.interrupts -= 1
        state = new.state
        if state in SETTLED:
            header.settled += 1
        else:
            header.counts[state][lane_of(new)] += 1
            if new.interrupt and state == "queued":
                header.interrupts += 1
        if old is None or old.state != state:
            self.moved.append(new)
        self._put(old, new)
        self.emit(new)
        return new

    def emit(self, event: str | QueuedMessage) -> None:
        self.dirty = True
        self.header.last_event += 1
        self._write("events", self.header.last_event, event)

    def write(self, log: Log, after: int, bodies: list[str]) -> None:
        """Replace everything in `log` after the entry numbered `after` with `bodies`."""
        self.dirty = True
        self._truncate(log, after + len(bodies))
        for number, body in enumerate(bodies, after + 1):
            self._write(log, number, body)

    def update(self, **fields: Any) -> None:
        self.dirty = True
        vars(self.header).update(fields)


class Store(ABC):
    """Keeps any number of sessions."""

    lease: float = 10.0
    """Seconds for which a reader keeps trying while the store is away."""

    def __init__(self) -> None:
        self.name = new_id()
        self.leases: dict[str, str] = {}
        """The session of each token that a reader in this process holds."""
        self.on_work: Callable[[str], None] | None = None
        """Called, on any thread, with a session that may have work and no reader."""
        self._watches: dict[str, tuple[Watch, ...]] = {}

    @abstractmethod
    async def transact(self, session: str, rule: Rule[T], *args: Any) -> T:
        """Run `rule(transaction, *args)`, and return once its writes are committed."""

    @abstractmethod
    def transact_sync(self, session: str, rule: Rule[T], *args: Any) -> T:
        """`transact` from any thread, with or without a running loop."""

    async def read(self, session: str, rule: Rule[T], *args: Any) -> T:
        """`transact` for a rule that writes nothing."""
        return await self.transact(session, rule, *args)

    def peek(self, session: str) -> Header | None:
        """The session's present header, if the store knows it without any I/O."""
        return None

    @abstractmethod
    async def sessions(self, limit: int) -> list[tuple[str, float, Header]]:
        """The id, time of last change and header of each session, latest first."""

    @abstractmethod
    async def unattended(self, limit: int) -> list[str]:
        """Sessions that have work and no live reader, longest waiting first."""

    @abstractmethod
    async def depth(self) -> int:
        """How many messages are queued or held in all sessions."""

    @abstractmethod
    async def delete(self, session: str, version: int) -> bool:
        """Remove the session, unless it has changed since `version`."""

    async def prune(self, before: datetime) -> None:  # noqa: B027
        """Forget messages settled, and events recorded, before that time."""

    async def close(self) -> None:  # noqa: B027
        """Let go of connections and threads. Using the store again reopens them."""

    def cut_off(self) -> bool:
        """Whether the store has been out of reach for so long that this process's leases have ended."""
        return False

    @contextmanager
    def watch(self, session: str) -> Iterator[Watch]:
        """Follow the session's header, whichever thread or process changes it."""
        watch = Watch(self, session)
        self._watches[session] = (*self._watches.get(session, ()), watch)
        try:
            yield watch
        finally:
            if others := tuple(other for other in self._watches[session] if other is not watch):
                self._watches[session] = others
            else:
                del self._watches[session]

    def wake(self, session: str | None = None) -> None:
        """Make the session's watchers, or all watchers, test their conditions again."""
        for name in list(self._watches) if session is None else [session]:
            for watch in self._watches.get(name, ()):
                watch.offer(Header())

    def _publish(self, session: str, header: Header, moved: list[QueuedMessage] | tuple[()] = ()) -> None:
        """Tell the log and the watchers of a commit. `header` must not change afterwards."""
        if moved and logger.isEnabledFor(logging.INFO):
            for m in moved:
                logger.info("%s %s message %s from %s", m.state, m.priority, m.id, queued_source(m) or "local")
        for watch in self._watches.get(session, ()):
            watch.offer(header)
        if self.on_work and header.owner is None and header.has_work:
            self.on_work(session)


class Watch:
    """The latest known header of one session. It keeps no backlog, so a slow watcher costs nothing."""

    def __init__(self, store: Store, session: str) -> None:
        self.header: Header | None = None
        self._store = store
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._has_read = False

    def offer(self, header: Header) -> None:
        """Take a header from any thread."""
        with suppress(RuntimeError):  # The watcher's loop has closed.
            self._loop.call_soon_threadsafe(self._take, header)

    def _take(self, header: Header) -> None:
        if self.header is None or header.version >= self.header.version:
            self.header = header
        self._changed.set()

    async def until(self, condition: Callable[[Header], object]) -> Header:
        """Wait for a header that meets `condition`. One task at a time may wait."""
        if not self._has_read:  # What was offered so far may be older than the start of this watch.
            self._take(await self._store.read(self._session, read_header))
            self._has_read = True
        while self.header is None or not condition(self.header):
            self._changed.clear()
            await self._changed.wait()
        return self.header


async def read_header(tx: Transaction) -> Header:
    return tx.header.copy()


def run_now(rule: Awaitable[T]) -> T:
    """Run a rule whose transaction never has to wait."""
    assert isinstance(rule, Coroutine)
    try:
        rule.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise RuntimeError("a rule awaited something other than its transaction")
