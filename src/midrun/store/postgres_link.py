"""One event loop's connections to Postgres. Concurrent reads and commits travel together."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import asyncpg

from midrun.model.errors import StoreError
from midrun.store.rows import Changes, Row, migrations, queries

A = TypeVar("A")
R = TypeVar("R")

QUERIES = queries("postgres", "midrun")
_CONNECTIONS = 8
_CONNECT_SECONDS = 3.0
_QUERY_SECONDS = 5.0
_IN_FLIGHT = 2
"""While the server works on one group, this process prepares another."""
_SPLIT = 8
_GROUP = 60
"""That many of the longest ids still fit in one notification."""


class Address:
    """A Postgres URL that keeps its password out of every message."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise StoreError("the Postgres URL is malformed; percent-encode any special characters in it") from None
        if "@" in parts.path + parts.fragment or parts.netloc.count("@") > 1 or "@" in parts.query.partition("=")[0]:
            raise StoreError("the Postgres URL is ambiguous; percent-encode any `/`, `?`, `#` or `@` in its password")
        options = dict(parse_qsl(parts.query))
        self.pooled = options.pop("pgbouncer", "").lower() in ("1", "true")
        """Whether a transaction pooler is in the way, which breaks `LISTEN` and named statements."""
        self.dsn = url.partition("?")[0] + (f"?{urlencode(options)}" if options else "")
        self._where = parts.netloc.rpartition("@")[2] + parts.path
        self._secrets = {parts.password, unquote(parts.password or ""), options.get("password")}

    def explain(self, error: BaseException) -> StoreError:
        cause = str(error) or "it did not answer in time"
        for secret in filter(None, self._secrets):
            cause = cause.replace(secret, "***")
        return StoreError(f"cannot use Postgres at {self._where}: {cause}")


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
        """Gives a session's header as JSON, or `None`, whether its lease holds, and when it was written."""
        self.commit = _Grouped(self._commit)
        """Takes a transaction's rows, and gives whether its session was still at the version it read."""
        self.failure: tuple[float, StoreError] | None = None
        """When a query last failed, and why."""
        self._address = address
        self._sender = sender
        self._lease = lease
        self._free: list[asyncpg.Connection[Any]] = []
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._migrated = False

    async def connect(self) -> asyncpg.Connection[Any]:
        return await asyncpg.connect(
            self._address.dsn,
            timeout=_CONNECT_SECONDS,
            statement_cache_size=0 if self._address.pooled else 100,
            server_settings={"application_name": "midrun"},
        )

    async def fetch(self, query: str, *args: Any, timeout: float = _QUERY_SECONDS) -> list[Any]:
        try:
            async with asyncio.timeout(timeout), self._connection() as connection:
                return await connection.fetch(QUERIES[query], *args)
        except FAILURES as error:
            self.failure = time.monotonic(), self._address.explain(error)
            raise self.failure[1] from None

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[asyncpg.Connection[Any]]:
        # asyncpg's own pool waits on the server to tidy a connection whose query was cut short, so an
        # unreachable server would hang the sender. Here such a connection is dropped.
        async with self._slots:
            self._free = [connection for connection in self._free if not connection.is_closed()]
            connection = self._free.pop() if self._free else await self.connect()
            try:
                if not self._migrated:
                    await self._migrate(connection)
                yield connection
            except BaseException:
                connection.terminate()
                raise
            self._free.append(connection)

    async def _migrate(self, connection: asyncpg.Connection[Any]) -> None:
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(QUERIES["lock_migrations"])
            has_schema = await connection.fetchval(QUERIES["has_schema"])
            version = await connection.fetchval(QUERIES["format"]) if has_schema else 0
            for number, script in migrations("postgres", version):
                await connection.execute(script)
                await connection.execute(QUERIES["record_migration"], number)
        self._migrated = True

    async def _read_headers(self, sessions: list[str]) -> list[tuple[str | None, bool, float]]:
        found = {row[0]: row[1:] for row in await self.fetch("headers", sessions)}
        return [found.get(session, (None, False, 0.0)) for session in sessions]

    async def _commit(self, transactions: list[tuple[Row, Changes]]) -> list[bool]:
        firsts: dict[str, tuple[Row, Changes]] = {}  # A second one for a session would conflict with the first.
        for transaction in transactions:
            firsts.setdefault(transaction[0][0], transaction)
        sessions, messages, entries = [], [], []
        cuts: list[Row] = []
        for session, (row, changes) in firsts.items():
            sessions.append(row)
            messages += changes.messages
            entries += changes.entries
            cuts += [(session, *cut) for cut in changes.cuts]
            if changes.forget_settled is not None:
                cuts.append((session, None, 0, changes.forget_settled))
        columns = [*_columns(sessions, 7), *_columns(messages, 10), *_columns(entries, 5)]
        found = await self.fetch("commit", self._sender, self._lease, *columns, json.dumps(cuts) if cuts else None)
        committed = found[0][0] if found else ()
        return [firsts[each[0][0]] is each and each[0][0] in committed for each in transactions]

    async def close(self) -> None:
        free, self._free = self._free, []
        await asyncio.gather(*(connection.close(timeout=1) for connection in free), return_exceptions=True)


def _columns(rows: list[Row], width: int) -> list[Row]:
    return list(zip(*rows, strict=True)) or [()] * width
