"""Runs one session with plain, line-by-line output, taking typed lines as it goes."""

from __future__ import annotations

import asyncio
import json
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from midrun.cli import stdin
from midrun.cli.printer import Printer
from midrun.cli.signals import first_signal
from midrun.cli.storage import check_runs_here
from midrun.model import events
from midrun.model.attachments import resolve_attachments
from midrun.model.errors import InvalidMessageError, MessageTooLargeError, MidrunError, StoreError
from midrun.model.message import Content
from midrun.model.tasks import in_background
from midrun.model.text import one_line
from midrun.model.validation import MAX_TEXT_CHARS
from midrun.session.session import Session
from midrun.views import typed, wording

_GRACE_SECONDS = 20
_LINE_CHARS = MAX_TEXT_CHARS + 100
_HELP = "A line steers. /then TEXT follows up, /now TEXT interrupts. Also /to SUBAGENT TEXT, /cancel, /stop, /resume."
_NO_ONE_TO_ASK = "No one is there to approve it. Do not retry."


@dataclass
class PlainRun:
    session: Session
    as_json: bool
    takes_lines: bool
    listen: bool = False
    base: Path = field(default_factory=Path.cwd)
    saved: bool = True
    """Whether the session can be reopened."""

    def __post_init__(self) -> None:
        over_http = "Answer with POST /approvals/ID." * self.listen
        self.printer = Printer(self.as_json, "Type /yes or /no [REASON]." if self.takes_lines else over_http)
        self._lines = asyncio.Queue[str | None]()
        self._room = threading.Semaphore(16)
        self._handling = asyncio.Lock()
        self._trouble = asyncio.Event()
        self._answered = True

    async def run(self, prompt: Content | None, *, resume: bool = False) -> int:
        """Go on until the session is idle or, if it listens, until a signal. Returns the exit code."""
        session = self.session
        with first_signal() as signalled:
            async with AsyncExitStack() as stack:
                listener = await stack.enter_async_context(AsyncExitStack())
                await stack.enter_async_context(session)
                check_runs_here(session)
                printing = asyncio.create_task(self._print(session.events()))
                if self.as_json:
                    print(json.dumps({"type": "session", "id": session.id}), flush=True)
                if self.listen:
                    from midrun.views.http.server import listening

                    url = await listener.enter_async_context(listening(session, self.base))
                    self.printer.note(f"Session {session.id} listens at {url}. Try `midrun send`; Ctrl+C quits.")
                if resume:
                    await session.resume()
                if prompt:
                    await session.send(prompt)
                code = await self._until_done(signalled, printing)
                status = await session.status()
                await session.close(_GRACE_SECONDS if code == 128 + signal.SIGTERM else 0)
                await printing
        if not self.as_json:
            self.printer.note(f"{wording.tokens(status.usage)}" + f" · session {session.id}" * self.saved)
        if (left := wording.left_over(status)) and self.saved:
            self.printer.note(f"It has {left}. To go on: midrun run --session {session.id} --resume", "yellow")
        return code or int(not self._answered)

    async def _until_done(self, signalled: asyncio.Future[int], printing: asyncio.Task[None]) -> int:
        if self.takes_lines:
            loop = asyncio.get_running_loop()

            def take(line: str | None) -> None:
                self._room.acquire()
                with suppress(RuntimeError):  # The run is over.
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)

            stdin.follow(take, _LINE_CHARS)
            if stdin.is_terminal():
                self.printer.note(_HELP)
        working, troubled = asyncio.create_task(self._work()), asyncio.create_task(self._trouble.wait())
        try:
            ends: list[asyncio.Future[object]] = [working, signalled, troubled, printing]  # type: ignore[list-item]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for task in (working, printing):
                if task.done():
                    task.result()
        finally:
            working.cancel()
            troubled.cancel()
        if signalled.done():
            if signalled.result() == signal.SIGINT:
                await self.session.stop()
            return 128 + signalled.result()
        if self._trouble.is_set():
            raise StoreError(
                f"session {self.session.id} could not be saved. It goes on from its last save if reopened."
            )
        return 0

    async def _work(self) -> None:
        async with in_background(self._take_lines()):
            if self.listen:
                await asyncio.Event().wait()
            while True:  # A line that was read as the agent finished is not left behind.
                await self.session.wait_idle()
                await self._lines.join()
                async with self._handling:
                    if (await self.session.status()).state != "busy" and self._lines.empty():
                        return

    async def _take_lines(self) -> None:
        too_long = False
        while (line := await self._lines.get()) is not None:
            async with self._handling:
                try:
                    is_rest, too_long = too_long, len(line) == _LINE_CHARS and not line.endswith("\n")
                    if too_long and not is_rest:
                        raise MessageTooLargeError(f"the line is more than {MAX_TEXT_CHARS:,} characters")
                    if line.strip() and not is_rest:
                        await self.take_line(line)
                except MidrunError as error:
                    self.printer.note(f"not sent: {error}: {one_line(line, 200)}", "red")
            self._lines.task_done()
            self._room.release()
        self.takes_lines = False
        self._lines.task_done()
        for approval in (await self.session.status()).approvals:
            await self._refuse_if_alone(approval)

    async def take_line(self, line: str) -> None:
        session = self.session
        match typed.parse(line, "steer"):
            case typed.Say(subagent=str(wanted), text=text):
                running = [subagent.id for subagent in (await session.status()).subagents]
                await session.send(text, subagent=typed.choose(wanted, running, "running subagent"))
            case typed.Say() as say:
                content = await asyncio.to_thread(attach, say.text, self.base, self.printer)
                await session.send(content, mode=say.mode, interrupt=say.interrupt)
            case typed.Command("yes" | "no" as answer, reason):
                if not (approvals := (await session.status()).approvals):
                    raise InvalidMessageError("no approval is waiting")
                await session.approve(approvals[0].id, answer == "yes", reason=reason or None)
            case typed.Command("cancel" | "stop" | "resume" as name):
                await getattr(session, name)()
            case typed.Command("help" | "?"):
                self.printer.note(_HELP)
            case typed.Command() as command:
                raise typed.unknown(command)

    async def _print(self, listener: AsyncIterator[events.Event]) -> None:
        async for event in listener:
            self.printer.show(event)
            match event:
                case events.TurnEnded():
                    self._answered = event.outcome == "answered"
                case events.ApprovalRequested():
                    await self._refuse_if_alone(event)
                case events.StoreTrouble() if not self.listen:
                    self._trouble.set()

    async def _refuse_if_alone(self, approval: events.ApprovalRequested) -> None:
        if not self.takes_lines and not self.listen:
            with suppress(MidrunError):  # It has been settled meanwhile.
                await self.session.approve(approval.id, False, reason=_NO_ONE_TO_ASK)
                self.printer.note(f"refused {approval.summary}: no one is here to approve it (see --yes)", "yellow")


def attach(text: str, base: Path, printer: Printer) -> Content:
    content, problems = resolve_attachments(text, base)
    for problem in problems:
        printer.note(problem, "yellow")
    return content
