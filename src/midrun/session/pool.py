"""Many sessions on one store, run by whichever worker has room."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from midrun.engine.runner import Runner
from midrun.model import telemetry
from midrun.model.errors import LeaseLostError, StoreError
from midrun.model.setup import Setup
from midrun.model.status import Status
from midrun.model.tasks import stop, uninterrupted
from midrun.model.validation import checked_session_id
from midrun.queue.message_queue import DEFAULT_MAX_PENDING, lease_of
from midrun.session.access import delete_session, list_sessions
from midrun.session.handle import SessionHandle
from midrun.store import open_store
from midrun.store.base import logger

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent

_POLL_SECONDS = 1.0
_DEPTH_SECONDS = 10.0
_PRUNE_SECONDS = 3600.0


class SessionPool:
    """A worker. Any number may share a store: each takes messages for every session, and one runs it.

    Use it with `async with`. It takes up unfinished sessions on its own, and an idle session holds nothing here.

    Args:
        agent: Any pydantic-ai agent. It, `deps`, `store`, `max_pending` and `run_options` are as for `Session`.
        concurrency: How many sessions this worker runs at once. With 0 it only takes messages.
        lease: On Postgres, seconds before a silent worker's sessions are taken over.
        retention: How long settled messages, their keys and events are kept. `None` bounds only their number.
    """

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        deps: Any = None,
        store: str | None = None,
        *,
        concurrency: int = 100,
        lease: float | None = None,
        retention: timedelta | None = timedelta(days=30),
        max_pending: int | None = DEFAULT_MAX_PENDING,
        run_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._setup = Setup(agent, deps, dict(run_options or {}))
        self._store = open_store(store, lease=lease)
        self._concurrency = concurrency
        self._retention = retention
        self._max_pending = max_pending
        self._running: dict[str, asyncio.Task[None]] = {}
        self._runners: set[Runner] = set()
        self._look_again = asyncio.Event()
        self._passed_over = False
        """Whether a session has had to be left for later since the last poll."""
        self._upkeep: list[asyncio.Task[None]] = []
        self._closing = self._closed = False

    async def __aenter__(self) -> Self:
        await self._store.depth()  # An unusable store is reported now.
        self._start()
        return self

    def _start(self) -> None:
        if self._upkeep or self._closing:
            return
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()

        def on_work(session_id: str) -> None:
            # A turn belongs to the pool, not to the request or span that happened to wake it.
            loop.call_soon_threadsafe(self._offer, session_id, context=context)

        self._store.on_work = on_work
        self._upkeep = [asyncio.create_task(self._poll()), asyncio.create_task(self._keep_house())]

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def session(self, id: str) -> SessionHandle:
        """The session with this id, with the methods of a `Session`. Its first message creates it."""
        return _PooledSession(self, id)

    async def sessions(self, limit: int = 100) -> list[Status]:
        """The sessions that changed last."""
        return await list_sessions(self._store, limit)

    async def delete(self, id: str) -> None:
        """Remove a session that is not running, with its messages, events and history."""
        await delete_session(self._store, checked_session_id(id))

    async def close(self, grace: float = 0) -> None:
        """Hand every running session over, giving each `grace` seconds to reach a safe point."""
        await uninterrupted(self._close(grace))

    async def _close(self, grace: float) -> None:
        self._closing, self._store.on_work = True, None
        for runner in self._runners:
            runner.hand_over(grace)
        await stop(*self._upkeep)
        await asyncio.gather(*self._running.values())
        self._closed = True
        self._store.wake()
        await self._store.close()

    def _offer(self, session_id: str) -> None:
        if session_id in self._running or len(self._running) >= self._concurrency:
            self._passed_over = True
        elif not self._closing:
            self._running[session_id] = asyncio.create_task(self._attend(session_id))

    async def _attend(self, session_id: str) -> None:
        queue = self.session(session_id).queue
        reader = lease_of(queue)
        runner = Runner(self._setup, queue, reader)
        self._runners.add(runner)
        telemetry.running.add(1)
        try:
            if not self._closing:
                await runner.visit()
        except Exception as error:
            expected = isinstance(error, StoreError | LeaseLostError)
            logger.warning("left session %s to be taken up again: %s", session_id, error, exc_info=not expected)
            self._passed_over = False  # Trying again at once would only fail again.
        finally:
            reader.abandon()
            telemetry.running.add(-1)
            self._runners.remove(runner)
            del self._running[session_id]
            if self._passed_over:
                self._look_again.set()

    async def _poll(self) -> None:
        while True:
            self._look_again.clear()
            if (room := self._concurrency - len(self._running)) > 0:
                self._passed_over = False
                try:
                    for session_id in await self._store.unattended(room + len(self._running) + 1):
                        self._offer(session_id)
                except StoreError as error:
                    logger.warning("could not look for work: %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._look_again.wait()

    async def _keep_house(self) -> None:
        prune_at = time.monotonic()
        while True:
            with suppress(StoreError):  # `_poll` reports it.
                telemetry.depth.set(await self._store.depth())
                if self._retention is not None and time.monotonic() >= prune_at:
                    await self._store.prune(datetime.now(UTC) - self._retention)
                    prune_at = time.monotonic() + _PRUNE_SECONDS
            await asyncio.sleep(_DEPTH_SECONDS)


class _PooledSession(SessionHandle):
    def __init__(self, pool: SessionPool, id: str) -> None:
        super().__init__(pool._store, id, pool._max_pending)
        self._pool = pool

    @property
    def _closed(self) -> bool:
        return self._pool._closed

    async def _ready(self) -> None:
        self._pool._start()  # A pool that was never entered must not take messages and leave them lying.
