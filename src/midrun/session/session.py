"""A session that runs in this process."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self

from midrun.model.errors import LeaseLostError, SessionStateError, StoreError
from midrun.model.events import Event, StoreTrouble
from midrun.model.message import new_id
from midrun.model.setup import Setup
from midrun.model.tasks import stop, uninterrupted
from midrun.model.text import describe
from midrun.queue.lease import Lease
from midrun.queue.message_queue import DEFAULT_MAX_PENDING, lease_of
from midrun.rules import turns as turn_rules
from midrun.session.handle import SessionHandle
from midrun.store import open_store
from midrun.store.base import Watch, logger

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent

    from midrun.engine.runner import Runner

_RETRY_SECONDS = 1.0


class Session(SessionHandle):
    """One long-lived conversation with any agent. Use it with `async with`, or call `close()` at the end.

    A message starts a turn when the session is idle, and otherwise steers that turn or follows it. Opening a
    stored session takes up whatever a crash or a shutdown left unfinished. If another process has it open,
    this one sends, controls and listens as usual, and takes over when the other is gone.

    Args:
        agent: Any pydantic-ai agent. It needs no `MessageQueueCapability`.
        deps: Its deps. In a dataclass, a `message_queue` of `None` is given the session's queue.
        store: `None` for memory, `sqlite:///FILE` or `postgresql://…`.
        id: The conversation to open or create. By default it is a new one.
        max_pending: How many messages of each priority may wait.
        hold_unfinished: Make unfinished work wait for `resume()` instead of taking it up.
        run_options: Passed to every `agent.run`, such as `usage_limits` or `model`. Limits apply to each turn.
    """

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        deps: Any = None,
        store: str | None = None,
        id: str | None = None,
        *,
        max_pending: int | None = DEFAULT_MAX_PENDING,
        hold_unfinished: bool = False,
        run_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(open_store(store), new_id()[:8] if id is None else id, max_pending)
        self._setup = Setup(agent, deps, dict(run_options or {}))
        self._hold_unfinished = hold_unfinished
        self._starting = asyncio.Lock()
        self._exit = ExitStack()
        self._task: asyncio.Task[None] | None = None
        self._watch: Watch | None = None
        self._first_event = 0
        self._reader: Lease | None = None
        self._runner: Runner | None = None
        self._working = asyncio.Lock()
        self._closing = self._has_closed = False
        self._trouble: StoreTrouble | None = None

    async def __aenter__(self) -> Self:
        await self._ready()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @property
    def _closed(self) -> bool:
        return self._has_closed

    @property
    def runs_here(self) -> bool:
        """Whether this process, and no other, is the one that runs the session's turns."""
        return self._reader is not None

    def events(self, after: int | None = None) -> AsyncGenerator[Event, None]:
        """The session's events, from this call on or `after` the given `seq`, until it is closed.

        Each listener reads the stored events at its own pace, so a slow one stalls nothing. One that falls
        more than 5,000 behind gets a `Gap`.
        """
        header = self._store.peek(self.id) or (self._watch and self._watch.header)
        return self._events_once_open(header.last_event if header and after is None else after)

    async def _events_once_open(self, after: int | None) -> AsyncGenerator[Event, None]:
        if not self._closing:
            await self._ready()
        listener = self._events(self._first_event if after is None else after)
        try:
            async for event in listener:
                yield event
        finally:
            await listener.aclose()

    async def close(self, grace: float = 0) -> None:
        """Save and let go. A running turn gets `grace` seconds to reach a safe point, and stays unfinished."""
        if not self._closing:
            self._closing = True
            await uninterrupted(self._close(grace))

    async def _close(self, grace: float) -> None:
        if self._runner:
            self._runner.hand_over(grace)
        try:
            async with self._starting, self._working:
                if self._task:
                    await stop(self._task)
            if self._reader:
                await self._reader.close("the session was closed before the model answered")
        finally:
            self._reader, self._has_closed = None, True
            self._store.wake(self.id)
            self._exit.close()
            await self._store.close()

    async def _ready(self) -> None:
        if self._closing:
            raise SessionStateError(f"session {self.id} is closed")
        if self._task:
            return
        async with self._starting:
            if self._task:
                return
            self._watch = self._watch or self._exit.enter_context(self._store.watch(self.id))
            try:
                self._first_event = (await self._watch.until(lambda header: True)).last_event
                if (reader := await self._acquire()) and self._hold_unfinished:
                    await reader.transact(turn_rules.pause)
            except BaseException:
                self._let_go()
                self._watch = None
                self._exit.close()
                raise
            self._task = asyncio.create_task(self._serve(self._watch))

    async def _acquire(self) -> Lease | None:
        reader = lease_of(self.queue)
        if await reader.acquire():
            self._reader = reader
        return self._reader

    def _let_go(self) -> None:
        if self._reader:
            self._reader.abandon()
        self._reader = self._runner = None

    async def _serve(self, watch: Watch) -> None:
        while True:
            try:
                if reader := self._reader or await self._acquire():
                    await self._run_when_needed(reader, watch)
                with suppress(TimeoutError):  # A process that dies tells no one.
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await watch.until(lambda header: header.owner is None)
            except LeaseLostError:
                self._let_go()
            except Exception as error:
                self._let_go()
                self._report(error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run_when_needed(self, reader: Lease, watch: Watch) -> None:
        seen = -1
        while True:
            seen = (await watch.until(lambda h: h.has_work and h.version > seen and not self._closing)).version  # noqa: B023
            setup = await self._load()
            async with self._working:
                if not self._closing:
                    from midrun.engine.runner import Runner

                    self._runner = self._runner or Runner(setup, self.queue, reader)
                    await self._runner.run_until_idle()
            self._trouble = None

    async def _load(self) -> Setup:
        """What to run turns with. The commands override this to load the agent behind the prompt."""
        return self._setup

    def _report(self, error: Exception) -> None:
        text = str(error) if isinstance(error, StoreError) else describe(error)
        if not self._trouble or self._trouble.error != text:
            logger.error(
                "session %s cannot go on for now: %s", self.id, text, exc_info=not isinstance(error, StoreError)
            )
            self._trouble = StoreTrouble(error=text)
            self._store.wake(self.id)

    def _notice(self) -> Event | None:
        return self._trouble
