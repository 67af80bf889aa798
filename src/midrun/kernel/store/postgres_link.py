"""One event loop's connections to Postgres. Concurrent reads and commits travel together."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import asyncpg

from midrun.kernel.data.errors import StoreError
from midrun.kernel.store.postgres_address import Address
from midrun.kernel.store.rows import TABLES, Changes, Row, migrations, queries

A = TypeVar("A")
R = TypeVar("R")

QUERIES = queries("postgres", "midrun")
_CONNECTIONS = 8
_QUERY_SECONDS = 5.0
_IN_FLIGHT = 2
"""While the server works on one group, this process prepares another."""
_SPLIT = 8
_GROUP = 60
"""That many of the longest ids still fit in one notification."""
_GRACE_SECONDS = 0.25
_MIGRATION_SECONDS = 3600.0
_COLUMNS = {
    "message": "text text text text text bigint bigint float8 text text",
    "entry": "text text bigint float8 integer text",
    "node": "text bigint text text",
    "blob": "text text text",
    "hold": "text text text text bigint",
    "use": "text text bigint",
    "record": "text text text",
    "effect": "text text text text bigint text float8 float8 float8 text boolean",
}
_OF_A_SESSION = ("message", "entry", "record", "effect")
"""The tables whose first column is the session."""


FAILURES = (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class _Grouped(Generic[A, R]):
    """Calls `send` with all the items that arrived while its last calls were under way."""

    def __init__(self, send: Callable[[list[A]], Awaitable[list[R]]]) -> None:
        self._send = send
        self._waiting: list[tuple[A, asyncio.Future[R]]] = []
        self._tasks: list[asyncio.Task[None]] = []

    def __call__(self, item: A) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if len(self._waiting) % _SPLIT == 1:
            self._tasks = [task for task in self._tasks if not task.done()]
            if len(self._tasks) < _IN_FLIGHT:
                self._tasks.append(asyncio.create_task(self._run()))
        return future

    async def _run(self) -> None:
        while self._waiting:
            size = min(max(len(self._waiting) // _IN_FLIGHT, _SPLIT), _GROUP)
            group, self._waiting = self._waiting[:size], self._waiting[size:]
            try:
                results = await self._send([item for item, _ in group])
            except Exception as error:
                group, self._waiting = group + self._waiting, []  # Those behind would only wait to fail too.
                for _, future in group:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    if not future.done():
                        future.set_result(result)


class Link:
    def __init__(self, address: Address, sender: str, lease: float) -> None:
        self.header = _Grouped(self._read_headers)
        """Gives a session's header as JSON, or `None`, and whether its lease holds."""
        self.commit = _Grouped(self._commit)
        """Takes changes and their session's row, ending with the header they began with. Gives whether it took."""
        self.failure: tuple[float, StoreError] | None = None
        """When a query last failed, and why."""
        self._address = address
        self._sender = sender
        self._lease = lease
        self._free: list[asyncpg.Connection[Any]] = []
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._migrated = False

    async def connect(self) -> asyncpg.Connection[Any]:
        connecting = asyncpg.connect(
            self._address.dsn,
            timeout=self._address.connect_seconds,
            statement_cache_size=0 if self._address.pooled else 100,
            max_cached_statement_lifetime=0,
            server_settings={"application_name": "midrun"},
            **self._address.tls,
        )
        # A socket, like a cached statement's timer, keeps the context that made it, and so that turn's conversation.
        connection: asyncpg.Connection[Any] = await asyncio.create_task(connecting, context=contextvars.Context())
        return connection

    async def fetch(self, query: str, *args: Any, timeout: float = _QUERY_SECONDS) -> list[Any]:
        return await self._fetch(QUERIES[query], args, timeout)

    async def _fetch(self, sql: str, args: Sequence[Any], timeout: float) -> list[Any]:
        in_line_since = time.monotonic()
        async with self._slots:  # A long line is no failure, so the time limit starts after it.
            if self.failure and self.failure[0] > in_line_since:
                raise self.failure[1]
            try:
                return await self._run(sql, args, max(timeout, self._address.connect_seconds + 2))
            except FAILURES as error:
                self.failure = time.monotonic(), self._address.explain(error)
                raise self.failure[1] from None

    async def _run(self, sql: str, args: Sequence[Any], seconds: float) -> list[Any]:
        # asyncpg's own pool waits on the server to tidy a connection whose query was cut short, so an
        # unreachable server would hang the sender. Here such a connection is dropped.
        loop, connection = asyncio.get_running_loop(), None
        async with asyncio.timeout(None) as limit:
            # The grace starts when the loop notices the time. If a tool blocked it, the answer may be there.
            timer = loop.call_later(seconds, lambda: limit.reschedule(loop.time() + _GRACE_SECONDS))
            try:
                self._free = [each for each in self._free if not each.is_closed()]
                connection = self._free.pop() if self._free else await self.connect()
                if not self._migrated:
                    await self._migrate(connection, timer.cancel)
                rows = await connection.fetch(sql, *args, timeout=seconds if timer.cancelled() else None)
            except BaseException:
                if connection:
                    connection.terminate()
                raise
            finally:
                timer.cancel()
        self._free.append(connection)
        return rows

    async def _migrate(self, connection: asyncpg.Connection[Any], lift_time_limit: Callable[[], None]) -> None:
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(QUERIES["lock_migrations"])
            has_schema = await connection.fetchval(QUERIES["has_schema"])
            version = await connection.fetchval(QUERIES["format"]) if has_schema else 0
            for number, script in migrations("postgres", version):
                lift_time_limit()
                await connection.execute(script, timeout=_MIGRATION_SECONDS)
                await connection.execute(QUERIES["record_migration"], number)
        self._migrated = True

    async def _read_headers(self, sessions: list[str]) -> list[tuple[str | None, bool]]:
        found = {row[0]: row[1:] for row in await self.fetch("headers", sessions)}
        return [found.get(session, (None, False)) for session in sessions]

    async def _commit(self, transactions: list[tuple[Changes, Row]]) -> list[bool]:
        firsts: dict[str, Changes] = {}  # A second one for a session would conflict with the first.
        rows: dict[str, list[Row]] = {"session": []}
        cuts: list[Row] = []
        for changes, session_row in transactions:
            if firsts.setdefault(session := session_row[0], changes) is changes:
                rows["session"].append(session_row)
                cuts += changes.cuts
                for table, some in changes.rows.items():
                    marked = some if table in _OF_A_SESSION else [(session, *row) for row in some]
                    rows.setdefault(table, []).extend(marked)
        tables = tuple(table for table in TABLES if table in rows)
        args = [self._sender, self._lease, json.dumps(cuts) if cuts else None]
        args += [column for table in ("session", *tables) for column in zip(*rows[table], strict=True)]
        found = await self._fetch(_commit_statement(tables), args, _QUERY_SECONDS)
        committed = found[0][0] if found else ()
        return [firsts[row[0]] is changes and row[0] in committed for changes, row in transactions]

    async def close(self) -> None:
        free, self._free = self._free, []
        await asyncio.gather(*(connection.close(timeout=1) for connection in free), return_exceptions=True)


@cache
def _commit_statement(tables: tuple[str, ...]) -> str:
    """The commit for a group that has rows for just these tables. Each further table would cost every commit."""
    puts, numbers = "", itertools.count(15)
    for table in tables:
        skipped = table not in _OF_A_SESSION
        kinds = ["text"] * skipped + _COLUMNS[table].split()
        names = [f"c{index}" for index in range(len(kinds))]
        puts += QUERIES["put"].format(
            table=table,
            arrays=", ".join(f"${next(numbers)}::{kind}[]" for kind in kinds),
            names=", ".join(names),
            columns=", ".join(names[skipped:]),
            conflict=QUERIES[f"conflict_{table}"],
        )
    counts = "".join(f" + (SELECT count(*) FROM put_{table})" for table in tables)
    return QUERIES["commit"].format(puts=f"\n{puts}", counts=counts)
