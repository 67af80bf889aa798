"""The SQLite store. One thread does all the I/O, and commits whatever is waiting in one go."""

from __future__ import annotations

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from filelock import FileLock, Timeout

from midrun.model.errors import StoreError
from midrun.model.header import Header
from midrun.store.base import Rule, Store
from midrun.store.rows import migrations
from midrun.store.sqlite_group import Group

T = TypeVar("T")

_APPLICATION_ID = 0x6D69_6472
_BUSY_SECONDS = 5.0
_POLL_SECONDS = 0.05
_IDLE_SECONDS = 5.0
"""How long the thread and its connection outlive their last use."""
_GROUP = 256


class _Job(NamedTuple):
    work: Callable[[Group], Any]
    writes: bool
    future: asyncio.Future[Any] | Future[Any]


Answer: TypeAlias = tuple[_Job, Any, Exception | None]


class SqliteStore(Store):
    """A reader here holds a file lock, not a timed lease, so a crashed one is replaced at once."""

    lease = _BUSY_SECONDS

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path).expanduser().resolve()
        self._readers = self._path.with_name(f"{self._path.name}-readers")
        self._jobs = queue.SimpleQueue[_Job | None]()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._data_version: int | None = None

    async def transact(self, session: str, rule: Rule[T], *args: Any) -> T:
        return await self._ask(lambda group: group.run(session, rule, args), writes=True)

    def transact_sync(self, session: str, rule: Rule[T], *args: Any) -> T:
        future = Future[T]()
        self._submit(_Job(lambda group: group.run(session, rule, args), True, future))
        return future.result()

    async def read(self, session: str, rule: Rule[T], *args: Any) -> T:
        return await self._ask(lambda group: group.run(session, rule, args), writes=False)

    async def sessions(self, limit: int) -> list[tuple[str, float, Header]]:
        return [(name, updated, Header.load(header)) for name, updated, header in await self._query("sessions", limit)]

    async def unattended(self, limit: int) -> list[str]:
        def find(group: Group) -> list[str]:
            return [name for name, owner in group.query("with_work", ()) if not self.alive(owner)]

        return (await self._ask(find, writes=False))[:limit]

    async def depth(self) -> int:
        return int((await self._query("depth"))[0][0])

    async def delete(self, session: str, version: int) -> bool:
        return bool(await self._query("delete_session", session, version, writes=True))

    async def prune(self, before: datetime) -> None:
        for query in ("prune_messages", "prune_entries"):
            await self._query(query, before.timestamp(), writes=True)

    async def close(self) -> None:
        if thread := self._thread:
            self._jobs.put(None)
            await asyncio.to_thread(thread.join, _BUSY_SECONDS)

    def alive(self, owner: str | None) -> bool:
        """Whether the reader with this token still runs."""
        store_name = (owner or "").partition(".")[0]
        if store_name == self.name:
            return owner in self.leases
        return store_name.isalnum() and self._locked(self._readers / store_name)

    def _locked(self, path: Path) -> bool:
        if not path.exists():
            return False
        try:
            with FileLock(path, timeout=0):
                path.unlink(missing_ok=True)
        except Timeout:
            return True
        return False

    async def _query(self, name: str, *args: Any, writes: bool = False) -> list[Any]:
        return await self._ask(lambda group: group.query(name, args), writes)

    def _ask(self, work: Callable[[Group], T], writes: bool) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submit(_Job(work, writes, future))
        return future

    def _submit(self, job: _Job) -> None:
        with self._starting:
            self._jobs.put(job)
            if self._thread is None:
                self._start()

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._serve, name="midrun-sqlite", daemon=True)
        self._thread.start()

    # Everything below runs on the store's thread.

    def _serve(self) -> None:
        try:
            with ExitStack() as opened:
                self._loop(self._open(opened))
        except (sqlite3.Error, OSError, StoreError) as error:
            _hand_back([(job, None, self._explain(error)) for job in self._take(0) if job])
        finally:
            with self._starting:
                self._thread = None
                if not self._jobs.empty():
                    self._start()

    def _loop(self, db: sqlite3.Connection) -> None:
        used = polled = time.monotonic()
        while self.leases or self._watches or time.monotonic() - used < _IDLE_SECONDS:
            taken = self._take(_POLL_SECONDS)
            if jobs := [job for job in taken if job and not job.future.cancelled()]:
                # Reads go apart, so that they still work while another process has the file locked.
                self._commit(db, [job for job in jobs if not job.writes], "BEGIN")
                self._commit(db, [job for job in jobs if job.writes], "BEGIN IMMEDIATE")
                used = time.monotonic()
            if None in taken:
                return
            if self._watches and time.monotonic() - polled >= _POLL_SECONDS:
                polled = time.monotonic()
                with suppress(sqlite3.Error):  # The next read or write reports it.
                    self._notice_other_processes(db)

    def _take(self, timeout: float) -> list[_Job | None]:
        jobs: list[_Job | None] = []
        with suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=timeout))
            while len(jobs) < _GROUP:
                jobs.append(self._jobs.get_nowait())
        return jobs

    def _commit(self, db: sqlite3.Connection, jobs: list[_Job], begin: str) -> None:
        if not jobs:
            return
        group = Group(db, self.alive)
        answers: list[Answer] = []
        try:
            db.execute(begin)
            for job in jobs:
                try:
                    answers.append((job, job.work(group), None))
                except sqlite3.Error:
                    raise
                except Exception as refusal:  # A rule's writes are taken last, so it has written nothing.
                    answers.append((job, None, refusal))
            group.flush()
            db.execute("COMMIT")
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                db.rollback()
            answers = [(job, None, self._explain(error)) for job in jobs]
        else:
            for session, moved in group.moved.items():
                self._publish(session, group.header(session), moved)
        _hand_back(answers)

    def _notice_other_processes(self, db: sqlite3.Connection) -> None:
        (version,) = db.execute("PRAGMA data_version").fetchone()
        if version != self._data_version:
            for session in list(self._watches):
                self._publish(session, Group(db, self.alive).header(session))
            self._data_version = version

    def _open(self, opened: ExitStack) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Closing a descriptor drops the process's locks on the file, so an existing one is left alone.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        db = opened.enter_context(closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)))
        self._readers.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self._readers / "opening.lock", timeout=_BUSY_SECONDS * 2):
            self._migrate(db)
            for path in self._readers.glob("[0-9a-f]*"):
                self._locked(path)  # Clears away the files of dead readers.
            opened.enter_context(FileLock(self._readers / self.name, timeout=_BUSY_SECONDS))
            opened.callback((self._readers / self.name).unlink, missing_ok=True)
        db.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        self._data_version = None
        return db

    def _migrate(self, db: sqlite3.Connection) -> None:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        if application != _APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise StoreError("it is another program's database; give midrun a file of its own")
        missing = migrations("sqlite", db.execute("PRAGMA user_version").fetchone()[0])
        db.execute("PRAGMA journal_mode = WAL")
        for number, script in missing:
            stamp = f"PRAGMA user_version = {number}; PRAGMA application_id = {_APPLICATION_ID};"
            db.executescript(f"BEGIN IMMEDIATE; {script} {stamp} COMMIT")

    def _explain(self, error: Exception) -> StoreError:
        return StoreError(f"cannot use the SQLite store {self._path}: {error}")


def _hand_back(answers: list[Answer]) -> None:
    """Wake each event loop once for all of its answers."""
    by_loop: dict[asyncio.AbstractEventLoop | None, list[Answer]] = {}
    for answer in answers:
        future = answer[0].future
        by_loop.setdefault(None if isinstance(future, Future) else future.get_loop(), []).append(answer)
    for loop, some in by_loop.items():
        if loop is None:
            _settle(some)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_settle, some)


def _settle(answers: list[Answer]) -> None:
    for job, result, error in answers:
        if job.future.cancelled():
            continue
        if error is None:
            job.future.set_result(result)
        else:
            job.future.set_exception(error)
