"""What the app is started with, and the session and listener that it holds open."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, cast

from midrun.model.errors import SessionStateError
from midrun.model.setup import Setup
from midrun.model.status import Status
from midrun.queue.message_queue import DEFAULT_MAX_PENDING
from midrun.session.access import put_away
from midrun.session.session import Session


@dataclass
class Launch:
    load: Callable[[], Setup]
    """Gives the agent. It is called on another thread, once the prompt is on screen."""
    model: str
    store: str
    session: str | None = None
    prompt: str = ""
    resume: bool = False
    listen: bool = False
    enter: Literal["steer", "follow_up"] = "steer"
    max_pending: int = DEFAULT_MAX_PENDING
    greeting: str = ""
    base: Path = field(default_factory=Path.cwd)

    @property
    def saves(self) -> bool:
        return self.store != "memory"


class Host:
    """Holds one session at a time."""

    def __init__(self, launch: Launch) -> None:
        self.session = _LoadingSession(launch, launch.session, self)
        self.setup: Future[Setup] = Future()
        self.url: str | None = None
        self._launch = launch
        self._listener = AsyncExitStack()

    def load_agent(self) -> None:
        def load() -> None:
            try:
                import_module("midrun.engine.runner")
                self.setup.set_result(self._launch.load())
            except Exception as error:
                self.setup.set_exception(error)

        self.setup.set_running_or_notify_cancel()  # A waiter that gives up must not cancel it for the others.
        threading.Thread(target=load, name="midrun-load", daemon=True).start()

    async def open(self) -> None:
        await _take(self.session)
        await self._listen()

    async def switch(self, session_id: str | None) -> Status:
        """Open another session, or a new one, and put the present one away. If that cannot be opened, it stays."""
        other = _LoadingSession(self._launch, session_id, self)
        await _take(other)
        left = await self.close()
        self.session = other
        await self._listen()  # At a new address, so that a bridge cannot write into the wrong conversation.
        return left

    async def close(self) -> Status:
        try:
            return await put_away(self.session)
        finally:
            self.url = None
            await self._listener.aclose()

    async def _listen(self) -> None:
        if self._launch.listen:
            server = await asyncio.to_thread(import_module, "midrun.views.http.server")
            self.url = await self._listener.enter_async_context(server.listening(self.session, self._launch.base))


class _LoadingSession(Session):
    """Takes messages at once, and runs them when the agent has loaded."""

    def __init__(self, launch: Launch, id: str | None, host: Host) -> None:
        no_agent_yet = cast(Any, None)
        super().__init__(no_agent_yet, store=launch.store, id=id, max_pending=launch.max_pending, hold_unfinished=True)
        self._host = host

    async def _load(self) -> Setup:
        return await asyncio.wrap_future(self._host.setup)


async def _take(session: Session) -> None:
    await session.__aenter__()
    if not session.runs_here:
        await session.close()
        raise SessionStateError(f"session {session.id} is open in another process")
