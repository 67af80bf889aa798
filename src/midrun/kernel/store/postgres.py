"""The Postgres store.

A transaction reads without locks and commits in one statement, on condition that the session still has
the header that it began with; otherwise its rule runs again. Notifications are only hints: polling alone is correct.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context
from datetime import datetime
from functools import cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from midrun.kernel.data.errors import DamagedError, StoreError
from midrun.kernel.data.header import Header
from midrun.kernel.data.listing import Page
from midrun.kernel.store.base import Due, Listed, Store, Unattended, Wanted, logger
from midrun.kernel.store.postgres_address import Address
from midrun.kernel.store.postgres_attempt import Attempt, LastWrites, apply
from midrun.kernel.store.postgres_link import FAILURES, Link
from midrun.kernel.store.rows import HEADER_COLUMN, census, changes, listed, session_row
from midrun.kernel.store.transaction import Rule
from midrun.kernel.store.watch import Watch

T = TypeVar("T")

DEFAULT_LEASE = 15.0
_POLL_SECONDS = 1.0
_POOLED_POLL_SECONDS = 0.2
_PRUNE_SECONDS = 600.0

_INHERITED: list[object] = []
"""A parent process's connections. Were they collected here, they would be closed for the parent too."""


@cache
def _side_loop() -> asyncio.AbstractEventLoop:
    """Serves the callers that have no loop, or must not use theirs, and renews leases where no tool can block it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="midrun-postgres", daemon=True).start()
    return loop


class PostgresStore(Store):
    def __init__(self, url: str, lease: float | None) -> None:
        super().__init__()
        self.lease = lease or DEFAULT_LEASE
        self._address = Address(url)
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._turns = WeakValueDictionary[tuple[Link, str], asyncio.Lock]()
        self._last = LastWrites()
        self._upkeep: asyncio.Task[None] | None = None
        self._renewing: Future[None] | None = None
        self._renewal = threading.Lock()
        self._renewed = time.monotonic()
        self._hinted: set[str] = set()
        self._hint = asyncio.Event()

    async def transact(self, session: str, rule: Rule[T], *args: Any) -> T:
        link = self._link()
        turn = self._turns.setdefault((link, session), asyncio.Lock())
        waiting_since = time.monotonic()
        async with turn:  # Callers in one process take turns, and so never conflict with each other.
            if link.failure and link.failure[0] > waiting_since:
                raise link.failure[1]  # Each caller in line would otherwise wait for its own time-out.
            guess = self._last.guess(session)
            while True:
                attempt, result = await apply(link, session, rule, args, guess)
                if not attempt.guessed:
                    self._last.note(session, attempt.encoded_header)
                if await self._commit(link, attempt) if attempt.tx.dirty else not await attempt.outdated():
                    return result
                guess = None

    async def _commit(self, link: Link, attempt: Attempt) -> bool:
        tx = attempt.tx
        written, row = changes(tx), session_row(tx.session, tx.header)
        if committed := await link.commit((written, (*row, attempt.encoded_header))):
            self._last.wrote(tx.session, row[HEADER_COLUMN])
            self._committed(tx)
        return committed

    async def read(self, session: str, rule: Rule[T], *args: Any) -> T:
        link = self._link()
        for tries_left in (2, 1, 0):  # A busy session must not starve its listeners.
            attempt, result = await apply(link, session, rule, args)
            if not tries_left or not await attempt.outdated():
                break
        return result

    def transact_sync(self, session: str, rule: Rule[T], *args: Any) -> T:
        return asyncio.run_coroutine_threadsafe(self.transact(session, rule, *args), _side_loop()).result()

    async def sessions(self, page: Page) -> list[Listed]:
        like = page.pattern.replace("_", r"\_").replace("*", "%")
        return [
            listed(*row) for row in await self._link().fetch(f"sessions_{page.among}", *page._replace(pattern=like))
        ]

    async def census(self) -> dict[str, int]:
        return census(await self._link().fetch("census"))

    async def look(self, wanted: Wanted) -> tuple[list[Unattended], list[Due]]:
        rows = await self._link().fetch("look", *wanted._replace(kinds=list(wanted.kinds)))
        sessions = [Unattended(id, owner) for id, kind, owner, _ in rows if kind is None]
        return sessions, [Due(*row) for row in rows if row[1] is not None]

    async def depth(self) -> int:
        return int((await self._link().fetch("depth"))[0][0])

    async def owned(self, owner: str, limit: int) -> list[str]:
        return [id for (id,) in await self._link().fetch("owned", owner, limit)]

    async def count_owned(self, owner: str, kind: str | None) -> int:
        rows = await (
            self._link().fetch("count_effects", owner, kind) if kind else self._link().fetch("count_sessions", owner)
        )
        return int(rows[0][0])

    async def delete(self, session: str) -> bool | None:
        if line := (await self._link().fetch("delete_session", session, timeout=60))[0][0]:
            self._deleted(session, line)
        return None if line is None else bool(line)

    async def prune(self, before: datetime) -> None:
        for query in ("prune_messages", "prune_entries", "prune_effects"):
            await self._link().fetch(query, before.timestamp(), timeout=_PRUNE_SECONDS)

    async def close(self) -> None:
        await super().close()
        if self._upkeep and not self._upkeep.done():
            self._upkeep.get_loop().call_soon_threadsafe(self._upkeep.cancel)
            self._upkeep = None
        with self._renewal:
            if self._renewing:
                self._renewing.cancel()
            self._renewing = None
        links, self._links = self._links, {}
        for loop, link in links.items():
            if loop.is_running():
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(link.close(), loop))

    def cut_off(self) -> bool:
        return time.monotonic() - self._renewed > self.lease

    @contextmanager
    def watch(self, session: str) -> Iterator[Watch]:
        with super().watch(session) as watch:
            self._link()
            yield watch

    def _after_fork_in_child(self) -> None:
        super()._after_fork_in_child()
        _side_loop.cache_clear()
        _INHERITED.append((self._links, self._upkeep))
        self._links, self._upkeep, self._renewing, self._renewal = {}, None, None, threading.Lock()
        self._last = LastWrites()

    def _link(self) -> Link:
        """It also starts what outlasts the caller, and so must not keep the caller's context."""
        loop = asyncio.get_running_loop()
        if (link := self._links.get(loop)) is None:
            link = Link(self._address, self.name, self.lease)
            self._links = {other: kept for other, kept in self._links.items() if not other.is_closed()} | {loop: link}
        if (self._watches or self.on_work) and (not self._upkeep or self._upkeep.done()):
            self._hint = asyncio.Event()
            self._upkeep = asyncio.create_task(self._keep_up(link), context=Context())
        if self.leases:
            with self._renewal:
                if not self._renewing:
                    self._renewed = time.monotonic()
                    self._renewing = Context().run(asyncio.run_coroutine_threadsafe, self._renew(), _side_loop())
        return link

    async def _keep_up(self, link: Link) -> None:
        helpers = [asyncio.create_task(self._follow(link))]
        if not self._address.pooled:
            helpers.append(asyncio.create_task(self._listen(link)))
        try:
            while self._watches or self.on_work:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            for helper in helpers:
                helper.cancel()

    async def _renew(self) -> None:
        link, pause = Link(self._address, self.name, self.lease), self.lease / 4
        try:
            while True:
                await asyncio.sleep(pause)
                with self._renewal:
                    started, leases = time.monotonic(), self.leases.copy()
                    if not leases:
                        self._renewing = None
                        return
                try:
                    await link.fetch("renew", list(leases.values()), list(leases), self.lease)
                    self._renewed, pause = started, self.lease / 4
                except StoreError as error:
                    logger.warning("could not renew leases: %s", error)
                    pause = min(pause, _POLL_SECONDS)
        finally:
            await link.close()

    async def _follow(self, link: Link) -> None:
        """Read the watched sessions that were hinted at, and every so often all of them."""
        interval = _POOLED_POLL_SECONDS if self._address.pooled else _POLL_SECONDS
        next_poll = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(next_poll - time.monotonic()):
                    await self._hint.wait()
            self._hint.clear()
            sessions, self._hinted = self._hinted, set()
            if time.monotonic() >= next_poll:
                sessions, next_poll = set(self._watches), time.monotonic() + interval
            if known := {session: self._known(session) for session in sessions if session in self._watches}:
                with suppress(StoreError):  # The next poll makes up for it.
                    await self._catch_up(link, known)

    async def _catch_up(self, link: Link, known: dict[str, Header]) -> None:
        lines, versions = (
            [header.incarnation for header in known.values()],
            [header.version for header in known.values()],
        )
        for session, header in await link.fetch("changed", list(known), lines, versions):
            if header is None:
                self._deleted(session, known[session].incarnation)
            else:
                with suppress(DamagedError):
                    self._publish(session, Header.load(header, session))

    async def _listen(self, link: Link) -> None:
        while True:
            with suppress(*FAILURES):
                connection = await link.connect()
                try:
                    await connection.add_listener("midrun", self._notified)
                    while not connection.is_closed():
                        await asyncio.sleep(_POLL_SECONDS)
                finally:
                    connection.terminate()
            await asyncio.sleep(_POLL_SECONDS)

    def _notified(self, connection: object, pid: int, channel: str, payload: object) -> None:
        sender, *changed = str(payload).split(" ")
        for word in changed if sender != self.name else ():
            session = word.removeprefix("*")  # The mark of one that has work and no worker.
            self._last.note(session, None)
            if session != word and self.on_work:
                self.on_work(session)
            if session in self._watches:
                self._hinted.add(session)
                self._hint.set()
