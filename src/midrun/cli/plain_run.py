"""Runs one session with plain, line-by-line output, taking typed lines as it goes."""

from __future__ import annotations

import asyncio
import json
import shlex
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from midrun.cli import stdin
from midrun.cli.agent_choice import AgentChoice
from midrun.cli.printer import Printer
from midrun.cli.signals import first_signal
from midrun.model import events
from midrun.model.attachments import resolve_attachments
from midrun.model.errors import InvalidMessageError, MessageTooLargeError, MidrunError, StoreError
from midrun.model.message import Content
from midrun.model.status import Status
from midrun.model.tasks import in_background
from midrun.model.text import one_line
from midrun.model.validation import MAX_TEXT_CHARS
from midrun.session.api import SessionAPI
from midrun.session.session import Session
from midrun.views import controls, questions, typed, wording
from midrun.views.spending import spent
from midrun.views.team import everyone_under

_GRACE_SECONDS = 20
_TEAM_SECONDS = 0.5
_LINE_CHARS = MAX_TEXT_CHARS + 100
_HELP = "A line steers. /then TEXT follows up, /now TEXT interrupts, and /help has the rest."
_MORE_HELP = "/to ID TEXT, /yes [session|always], /no [REASON], /reply TEXT, /cancel, /stop, /resume, /retry, /compact"
_NO_ONE_TO_APPROVE = "No one is there to approve it. Do not retry."
_NO_ONE_TO_ANSWER = "No one is there to answer. Do not ask again: go on without it, and say what you assumed."
_NO_RESULT = "No result will come, since no one is there to give one. Do not retry."

_Request = events.ApprovalRequested | events.QuestionAsked


@dataclass
class PlainRun:
    session: Session
    as_json: bool
    takes_lines: bool
    listen: bool = False
    base: Path = field(default_factory=Path.cwd)
    saved: bool = True
    """Whether the session can be reopened."""
    choice: AgentChoice | None = None

    def __post_init__(self) -> None:
        if self.takes_lines:
            hints = [
                "Type /yes or /no [REASON].",
                "Type /reply TEXT or, to each question, a number, a label or your own words.",
            ]
        else:
            hints = ["Answer with `midrun approve`.", "Answer with `midrun reply`."] * self.listen
        self.printer = Printer(self.as_json, *hints)
        self.printer.how_to_remember = "/yes {}" if self.takes_lines else "--remember {}" * self.listen
        self._controls = self.choice.controls() if self.choice else controls.Controls()
        self._over_budget = asyncio.Event()
        self._compacting: asyncio.Task[None] | None = None
        self._form = questions.Form()
        self._shown: set[str] = set()
        """The open approvals and questions that have been printed."""
        self._askers: dict[str, SessionAPI] = {}
        """The teammate that each of those is from, if it is not the session's own."""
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
                following = session.events()
                await session.check_runs_here()
                if self.choice:
                    await self.choice.configure(session)
                    self._tell_set_up(self.choice)
                if self.takes_lines:
                    stack.enter_context(self._reading())
                if self.as_json:
                    print(json.dumps({"type": "session", "id": session.id}), flush=True)
                printing = asyncio.create_task(self._print(following))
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
            self.printer.show(status.config)  # Its problems may have been reported before this process.
            self.printer.note(spent(status.usage, status.config.budget) + f" · session {session.id}" * self.saved)
        if self._over_budget.is_set() and self.saved:
            self.printer.note(f"To go on: midrun run --session {session.id} --budget DOLLARS", "yellow")
        elif (left := wording.left_over(status)) and self.saved:
            self.printer.note(f"It has {left}. To go on: midrun run --session {session.id} --resume", "yellow")
        return code or int(not self._answered)

    def _tell_set_up(self, choice: AgentChoice) -> None:
        if choice.agent:
            return
        if notice := choice.project.distrust_notice():
            self.printer.problem(notice, " See `midrun trust`, or --trust.")
        if (state := choice.sandbox_state()).startswith("no sandbox"):
            self.printer.note(f"There is {state}.", "yellow")

    def _reading(self) -> AbstractContextManager[None]:
        loop = asyncio.get_running_loop()

        def take(line: str | None) -> None:
            self._room.acquire()
            with suppress(RuntimeError):  # The run is over.
                loop.call_soon_threadsafe(self._lines.put_nowait, line)

        return stdin.following(take, _LINE_CHARS)

    async def _until_done(self, signalled: asyncio.Future[int], printing: asyncio.Task[None]) -> int:
        if self.takes_lines and stdin.is_terminal():
            self.printer.note(_HELP)
        working = asyncio.create_task(self._work())
        halts = [asyncio.create_task(event.wait()) for event in (self._trouble, self._over_budget)]
        try:
            ends: list[asyncio.Future[object]] = [working, signalled, *halts, printing]  # type: ignore[list-item]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for task in (working, printing):
                if task.done():
                    task.result()
        finally:
            for each in filter(None, (working, *halts, self._compacting)):
                each.cancel()
        if signalled.done():
            if signalled.result() == signal.SIGINT:
                await self.session.stop()
            return 128 + signalled.result()
        if self._trouble.is_set():
            raise StoreError(
                f"session {self.session.id} could not be saved. It goes on from its last save if reopened."
            )
        return int(self._over_budget.is_set())

    async def _work(self) -> None:
        async with in_background(self._take_lines(), self._ask_for_the_team()):
            if self.listen:
                await asyncio.Event().wait()
            while True:  # A line that was read as the agent finished is not left behind.
                await self.session.wait_team()
                await self._lines.join()
                if self._compacting:
                    await self._compacting
                async with self._handling:
                    team = await self.session.team()
                    busy = team.busy if team else (await self.session.status()).state == "busy"
                    if not busy and self._lines.empty():
                        return

    async def _ask_for_the_team(self) -> None:
        while True:
            with suppress(StoreError):  # The session reports it.
                for member in await everyone_under(self.session):
                    for request in _open_requests(member.status):
                        if request.id not in self._shown:
                            self._askers[request.id] = self.session.teammate(member.session)
                            self.printer.note(f"{member.name} asks (session {member.session}):", "yellow")
                            await self._ask(request)
            await asyncio.sleep(_TEAM_SECONDS)

    async def _waiting(self) -> list[_Request]:
        """The session's open requests, and then those of its team's that have been printed."""
        theirs = [each for member in await everyone_under(self.session) for each in _open_requests(member.status)]
        return [*_open_requests(await self.session.status()), *(each for each in theirs if each.id in self._shown)]

    def _asker(self, request: _Request) -> SessionAPI:
        return self._askers.get(request.id, self.session)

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
        for request in await self._waiting():
            if request.id in self._shown:
                await self._refuse_if_alone(request)

    async def take_line(self, line: str) -> None:
        session = self.session
        if self._shown and typed.is_plain(line) and (asked := await self._question()) and asked.questions:
            await self._reply(line.strip())
            return
        match typed.parse(line, "steer"):
            case typed.Say(subagent=str(wanted), text=text):
                running = [subagent.id for subagent in (await session.status()).subagents]
                await session.send(text, subagent=typed.choose(wanted, running, "running subagent"))
            case typed.Say() as say:
                content = await asyncio.to_thread(attach, say.text, self.base, self.printer)
                await session.send(content, mode=say.mode, interrupt=say.interrupt)
            case typed.Command("yes" | "no" as answer, reason):
                approvals = [each for each in await self._waiting() if isinstance(each, events.ApprovalRequested)]
                if not approvals:
                    raise InvalidMessageError("no approval is waiting")
                asker = self._asker(approvals[0])
                if answer == "no":
                    await asker.approve(approvals[0].id, False, reason=reason or None)
                elif (remember := reason.lower()) in ("session", "always"):
                    await asker.approve(approvals[0].id, remember="session" if remember == "session" else "always")
                elif remember in ("", "once"):
                    await asker.approve(approvals[0].id)
                else:
                    raise InvalidMessageError("use /yes, /yes session or /yes always")
            case typed.Command("reply", text):
                await self._reply(text)
            case typed.Command("cancel" | "stop" | "resume" | "retry" as name):
                await getattr(session, name)()
            case typed.Command("compact"):
                if (await session.status()).state == "busy":
                    self.printer.note("It is compacted once this turn has ended.")
                self._compacting = self._compacting or asyncio.create_task(self._compact())
            case typed.Command("help" | "?"):
                prompts = {name: prompt.description for name, prompt in self._controls.prompts().items()}
                lines = [f"/{name} {text}" for name, text in (controls.COMMANDS | prompts).items()]
                self.printer.note("\n".join([_HELP, _MORE_HELP, *lines]))
            case typed.Command(name, argument) if name in controls.COMMANDS:
                self.printer.note(await self._controls.run(session, name, argument), "none")
            case typed.Command(name, argument) if prompt := self._controls.prompts().get(name):
                content = await asyncio.to_thread(attach, prompt.filled(argument), self.base, self.printer)
                await session.send(content, mode="follow_up")
            case typed.Command() as command:
                raise typed.unknown(command)

    async def _compact(self) -> None:
        """Beside the lines that follow, one of which may be the approval that the turn waits for."""
        try:
            if not await self.session.compact():
                self.printer.note("There is nothing to compact.")
        except MidrunError as error:
            self.printer.note(f"not compacted: {error}", "red")
        finally:
            self._compacting = None

    async def _question(self) -> events.QuestionAsked | None:
        """The one that a line answers. A person's questions come before results from outside."""
        waiting = (each for each in await self._waiting() if isinstance(each, events.QuestionAsked))
        shown = (asked for asked in waiting if asked.id in self._shown)
        return min(shown, key=lambda asked: not asked.questions, default=None)

    async def _reply(self, text: str) -> None:
        if not (asked := await self._question()):
            raise InvalidMessageError("no question is waiting")
        if not await self._form.answer(self._asker(asked), asked, text):
            self.printer.note(f"Now for {asked.questions[self._form.part(asked)]['header']}:", "yellow")

    async def _print(self, listener: AsyncIterator[events.Event]) -> None:
        status = await self.session.status()
        if status.parked:  # By an earlier process, whose events are not replayed.
            for request in _open_requests(status):
                await self._ask(request)
        async for event in listener:
            if isinstance(event, events.ApprovalRequested | events.QuestionAsked):
                await self._ask(event)
                continue
            self.printer.show(event)
            match event:
                case events.TurnEnded():
                    self._answered = event.outcome == "answered"
                case events.ApprovalResolved() | events.QuestionAnswered():
                    self._shown.discard(event.id)
                case events.StoreTrouble() if not self.listen:
                    self._trouble.set()

    async def _ask(self, request: _Request) -> None:
        if request.id not in self._shown:
            self._shown.add(request.id)
            self.printer.show(request)
            await self._refuse_if_alone(request)

    async def _refuse_if_alone(self, request: _Request) -> None:
        if self.takes_lines or self.listen:
            return
        with suppress(MidrunError):  # It has been settled meanwhile.
            if request.tool == "budget" and request.call_id is None:
                self._over_budget.set()
            elif isinstance(request, events.ApprovalRequested):
                await self._asker(request).approve(request.id, False, reason=_NO_ONE_TO_APPROVE)
                hint = self._hint(request)
                self.printer.note(f"refused {request.summary}: no one is here to approve it ({hint})", "yellow")
            else:
                texts = [_NO_ONE_TO_ANSWER] * len(request.questions) or [_NO_RESULT]
                await self._asker(request).reply(request.id, questions.value(request, texts))
                self.printer.note("told the model that no one is here to answer (see --listen)", "yellow")

    def _hint(self, request: events.ApprovalRequested) -> str:
        """What would have let it run."""
        if request.tool == "exit_plan_mode":
            return "the session stays in plan mode"
        if request.args.get("outside_sandbox") is True:
            allow = "".join(f"--allow {shlex.quote(rule)}, " for rule in request.rules)
            return f"it would leave the sandbox: see {allow}--network or --no-sandbox"
        if request.metadata.get("insists"):
            return f"it asks even with --yes: {request.why}"
        return "see --yes"


def _open_requests(status: Status) -> list[_Request]:
    return [*status.approvals, *status.questions]


def attach(text: str, base: Path, printer: Printer) -> Content:
    content, problems = resolve_attachments(text, base)
    for problem in problems:
        printer.note(problem, "yellow")
    return content
