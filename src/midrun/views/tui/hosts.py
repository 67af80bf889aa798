"""Where the app's session runs: in this process, or elsewhere."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import Protocol

from midrun.model.attachments import Resolved, resolve_attachments
from midrun.model.message import new_id
from midrun.model.setup import Setup
from midrun.model.status import Status
from midrun.session.api import SessionAPI, SessionsAPI
from midrun.session.hosted import HostedSession
from midrun.views.tui.launch import Launch


class Host(Protocol):
    """Holds one session at a time."""

    @property
    def session(self) -> SessionAPI: ...

    @property
    def loading(self) -> bool: ...

    @property
    def where(self) -> str:
        """For the status line."""

    async def open(self) -> None: ...

    async def load_agent(self) -> None: ...

    def with_files(self, text: str, base: Path) -> Resolved:
        """Typed text, with those of the files it names that can be sent to the session."""

    async def sessions(self, limit: int) -> list[Status]: ...

    async def switch(self, session_id: str | None) -> Status | None:
        """Open another session, or a new one. It returns the status of the present one, if that was put away."""


class LocalHost:
    """Runs the session here. It takes messages at once, and runs them when the agent has loaded."""

    def __init__(self, launch: Launch) -> None:
        self.url: str | None = None
        self._setup: Future[Setup] = Future()
        self._launch = launch
        self._listener = AsyncExitStack()
        self._hosted = self._host(launch.session)

    @property
    def session(self) -> SessionAPI:
        return self._hosted.without_attachments()

    @property
    def loading(self) -> bool:
        return not self._setup.done()

    @property
    def where(self) -> str:
        return "listening" if self.url else "not listening"

    async def open(self) -> None:
        await _take(self._hosted)
        await self._listen()

    async def load_agent(self) -> None:
        def load() -> None:
            try:
                assert self._launch.load
                self._setup.set_result(self._launch.load())
            except Exception as error:
                self._setup.set_exception(error)

        self._setup.set_running_or_notify_cancel()  # A waiter that gives up must not cancel it for the others.
        threading.Thread(target=load, name="midrun-load", daemon=True).start()
        await self._loaded()

    def with_files(self, text: str, base: Path) -> Resolved:
        return resolve_attachments(text, base)

    async def sessions(self, limit: int) -> list[Status]:
        return await self._hosted.sessions(limit)

    async def switch(self, session_id: str | None) -> Status:
        other = self._host(session_id)
        await _take(other)  # If it cannot be opened, the present one stays.
        left = await self.close()
        self._hosted = other
        await self._listen()  # At a new address, so that a bridge cannot write into the wrong conversation.
        return left

    async def close(self) -> Status:
        try:
            return await self._hosted.put_away()
        finally:
            self.url = None
            await self._listener.aclose()

    def _host(self, id: str | None) -> HostedSession:
        launch = self._launch
        return HostedSession(
            self._loaded,
            launch.store,
            id,
            agent_name=launch.agent_name,
            max_pending=launch.max_pending,
            answer_timeout=launch.answer_timeout,
        )

    async def _loaded(self) -> Setup:
        return await asyncio.wrap_future(self._setup)

    async def _listen(self) -> None:
        if self._launch.listen:
            server = await asyncio.to_thread(import_module, "midrun.views.http.server")
            self.url = await self._listener.enter_async_context(server.listening(self._hosted, self._launch.base))


async def _take(session: HostedSession) -> None:
    await session.__aenter__()
    try:
        await session.check_runs_here()
    except BaseException:
        await session.close()
        raise


class AttachedHost:
    """Shows a session that runs elsewhere. Leaving it changes nothing."""

    loading = False
    where = "attached"

    def __init__(self, sessions: SessionsAPI, id: str) -> None:
        self.session = sessions.session(id).without_attachments()
        self._sessions = sessions

    async def open(self) -> None:
        pass

    async def load_agent(self) -> None:
        pass

    def with_files(self, text: str, base: Path) -> Resolved:
        content, problems = resolve_attachments(text, base)
        if isinstance(content, str):
            return Resolved(content, problems)
        # The session's machine would be the one to fetch a URL, and it never does that for another.
        files = [item for item in content[1:] if not hasattr(item, "url")]
        problems += [f"could not attach {item.url}: save it as a file" for item in content if hasattr(item, "url")]
        return Resolved([text, *files] if files else text, problems)

    async def sessions(self, limit: int) -> list[Status]:
        return await self._sessions.sessions(limit)

    async def switch(self, session_id: str | None) -> None:
        self.session = self._sessions.session(session_id or new_id()[:8]).without_attachments()
