"""What every store does: it keeps rows and makes a transaction atomic. It knows no rule."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet, WeakValueDictionary

from midrun.kernel.data.errors import LimitError
from midrun.kernel.data.header import Header
from midrun.kernel.data.listing import Condition, Page
from midrun.kernel.data.message import new_id, queued_source
from midrun.kernel.data.owner_limits import OwnerLimits
from midrun.kernel.store.transaction import Rule, Transaction
from midrun.kernel.store.watch import Watch, tombstone

T = TypeVar("T")

logger = logging.getLogger("midrun")


class Listed(NamedTuple):
    id: str
    updated: float
    header: Header | None
    """`None` if it is damaged."""
    condition: Condition
    """The header's `state`, except that an unfinished turn with no live worker is `queued`."""


class Due(NamedTuple):
    """The line of a session's effects to one target, and when its first is next to be tried."""

    session: str
    kind: str
    target: str
    at: float


class Unattended(NamedTuple):
    """A session that has work and no live worker."""

    id: str
    owner: str | None


class Wanted(NamedTuple):
    """What a worker looks for."""

    agent: str
    sessions: int
    """At most this many sessions that this agent may run, and that have work and no live worker."""
    kinds: Collection[str]
    until: float
    """Effects of those kinds that are first in their line, and are to be tried by this time."""
    effects: int = 1_000


class Store(ABC):
    """Keeps any number of sessions. An id that starts with `!` is midrun's own, since no user's can."""

    lease: float = 10.0
    """Seconds for which a lease's holder keeps trying while the store is away."""
    durable = True
    file: Path | None = None
    """The database, if it is a file."""

    def __init__(self) -> None:
        self.name = new_id()
        self.leases: dict[str, str] = {}
        """The session of each token that this process holds."""
        self.on_work: Callable[[str], None] | None = None
        """Called, on any thread, with a session that may have work and no worker."""
        self.on_effect: Callable[[Due], None] | None = None
        """Called, on any thread, with each pending effect that this process commits."""
        self.on_close: list[Callable[[], Awaitable[None]]] = []
        """Each is awaited once, the latest first, when the store is closed, as a session or a pool does last."""
        self.owner_limits = OwnerLimits()
        self.latest_events: dict[str, Any] = {}
        """By session, the last read of its events, which its listeners in this process share."""
        self._watches: dict[str, dict[Watch, None]] = {}
        """By session, in the order that they began."""
        self._changing_watches = threading.RLock()  # The collector may end an abandoned listener at any point.
        self._additions = WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str, str], asyncio.Lock]()
        _STORES.add(self)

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
    async def sessions(self, page: Page) -> list[Listed]:
        """The sessions that have had a message, latest change first."""

    @abstractmethod
    async def census(self) -> dict[str, int]:
        """How many sessions are in each condition, and how many are `stuck`."""

    @abstractmethod
    async def look(self, wanted: Wanted) -> tuple[list[Unattended], list[Due]]:
        """Sessions to run and effects to carry out, longest waiting first, except that owners take turns."""

    @abstractmethod
    async def depth(self) -> int:
        """How many messages are queued or held in all sessions."""

    @abstractmethod
    async def owned(self, owner: str, limit: int) -> list[str]:
        """The ids of up to that many of an owner's sessions, with those that have had no message."""

    @abstractmethod
    async def count_owned(self, owner: str, kind: str | None) -> int:
        """How many sessions an owner has or, with a `kind`, how many such effects are pending in them all."""

    async def check_room(self, owner: str | None, thing: str, more: int = 1) -> None:
        """Raise `LimitError` unless the owner may have `more` of a `thing`, which is `session` or a kind of effect."""
        if owner is None or (limit := getattr(self.owner_limits, f"{thing}s")) is None:
            return
        if await self.count_owned(owner, None if thing == "session" else thing) + more > limit:
            raise LimitError(f"{owner!r} may have {limit:,} {thing}s at most: remove one first")

    @asynccontextmanager
    async def room_for(self, owner: str | None, thing: str) -> AsyncIterator[None]:
        """`check_room` for one that is added inside. An owner's additions take turns, so no burst passes the cap."""
        if owner is None:
            yield
            return
        async with self._additions.setdefault((asyncio.get_running_loop(), owner, thing), asyncio.Lock()):
            await self.check_room(owner, thing)
            yield

    async def scrub(self) -> None:  # noqa: B027
        """Leave nothing of what has been deleted in the store's files, as far as that is in midrun's hands."""

    @abstractmethod
    async def delete(self, session: str) -> bool | None:
        """Remove the session, and whatever history no other one uses. It reads no header, so a damaged one goes too.

        Returns:
            `False` if it has a live lease, and `None` if there is no such session.
        """

    @abstractmethod
    async def prune(self, before: datetime) -> None:
        """Forget messages and effects that were settled, and events recorded, before that time."""

    async def close(self) -> None:
        """Let go of connections and threads. Using the store again reopens them."""
        while self.on_close:
            await self.on_close.pop()()

    def cut_off(self) -> bool:
        """Whether the store has been out of reach for so long that this process's leases have ended."""
        return False

    @contextmanager
    def watch(self, session: str) -> Iterator[Watch]:
        """Follow the session's header, whichever thread or process changes it."""
        watch = Watch(lambda: self.read(session, read_header))
        with self._changing_watches:
            watches = self._watches.setdefault(session, {})
            watches[watch] = None
        try:
            yield watch
        finally:
            with self._changing_watches:
                del watches[watch]
                if not watches:
                    self._watches.pop(session, None)
                    self.latest_events.pop(session, None)

    def wake(self, session: str | None = None) -> None:
        """Make the session's watchers, or all watchers, test their conditions again."""
        for name in list(self._watches) if session is None else [session]:
            for watch in self._watching(name):
                watch.offer(Header())

    def _watching(self, session: str) -> list[Watch]:
        """A copy, since another thread may begin or end one."""
        return list(self._watches.get(session, ()))

    def _before_fork(self) -> None:  # noqa: B027
        """Put away what a child process must not inherit."""

    def _after_fork_in_parent(self) -> None:  # noqa: B027
        """Undo `_before_fork`."""

    def _after_fork_in_child(self) -> None:
        """Start afresh, as a new store at the same address. The parent's threads and leases are not the child's."""
        self.name = new_id()
        self.leases.clear()
        self._watches, self.latest_events, self._changing_watches = {}, {}, threading.RLock()
        self.on_work = self.on_effect = None

    def _committed(self, tx: Transaction, latest: bool = True) -> None:
        """Tell the log and the worker of a commit, and the watchers too if it is the session's `latest`."""
        if logger.isEnabledFor(logging.INFO):
            for old, m in tx.messages.values():
                if old is None or old.state != m.state:
                    logger.info("%s %s message %s from %s", m.state, m.priority, m.id, queued_source(m) or "local")
        if latest:
            self._publish(tx.session, tx.header)
        if tx.extra and (on_effect := self.on_effect):
            for effect, _ in filter(None, tx.extra.effects.values()):
                if effect.state == "pending":
                    on_effect(Due(tx.session, effect.kind, effect.target, effect.next_attempt))

    def _publish(self, session: str, header: Header) -> None:
        for watch in self._watching(session):
            watch.offer(header)
        if (on_work := self.on_work) and header.lease_token is None and header.has_work:
            on_work(session)

    def _deleted(self, session: str, line: str) -> None:
        self._publish(session, tombstone(line))

    def _known(self, session: str) -> Header:
        """The oldest header that a watcher of the session has."""
        headers = [watch.header or Header() for watch in self._watching(session)]
        return min(headers, key=lambda header: header.version, default=Header())


_STORES = WeakSet[Store]()


def _on_every_store(method: str) -> Callable[[], None]:
    def call() -> None:
        for store in list(_STORES):
            getattr(store, method)()

    return call


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_on_every_store("_before_fork"),
        after_in_parent=_on_every_store("_after_fork_in_parent"),
        after_in_child=_on_every_store("_after_fork_in_child"),
    )


def by_turns(waiting: Iterable[Unattended]) -> list[Unattended]:
    """Each owner's first, then each one's second, and so on. A session with no owner counts as its own."""
    counts = Counter[str]()

    def place(session: Unattended) -> int:
        if session.owner is None:
            return 1
        counts[session.owner] += 1
        return counts[session.owner]

    return sorted(waiting, key=place)


async def read_header(tx: Transaction) -> Header:
    return tx.header


def run_now(rule: Awaitable[T]) -> T:
    """Run a rule whose transaction never has to wait."""
    assert isinstance(rule, Coroutine)
    try:
        rule.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise RuntimeError("a rule awaited something other than its transaction")
