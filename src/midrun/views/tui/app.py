"""The app: what each key and command does."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from midrun.model.errors import InvalidMessageError, MidrunError
from midrun.model.labels import split_content
from midrun.model.message import Content, Mode
from midrun.views import typed, wording
from midrun.views.tui.assistant import Assistant
from midrun.views.tui.editing import Editor
from midrun.views.tui.entries import Note
from midrun.views.tui.help import HELP
from midrun.views.tui.hosts import Host
from midrun.views.tui.launch import Launch
from midrun.views.tui.recall import Recall
from midrun.views.tui.screen import MainScreen


class TerminalApp(App[BaseException]):
    """It ends with the error that kept it from starting, if there is one. The caller closes `host`."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("alt+enter", "send('follow_up')"),
        Binding("ctrl+t", "send('steer')"),
        Binding("ctrl+g", "send('steer', True)"),
        Binding("escape", "cancel"),
        Binding("ctrl+c", "stop"),
        Binding("ctrl+r", "resume"),
        Binding("ctrl+y", "answer(True)"),
        Binding("ctrl+n", "answer(False)"),
        Binding("ctrl+o", "fold"),
        Binding("ctrl+q", "quit"),
    ]

    def __init__(self, launch: Launch, host: Host, recall: Recall) -> None:
        super().__init__(ansi_color=True)  # Without it, NO_COLOR would paint black on black.
        self.theme = "ansi-dark"  # It sets no colours of its own, whatever its name.
        self.view = MainScreen(launch, host, recall)
        self.editor = Editor(self.view, host, self._with_files)
        self.opened = asyncio.Event()
        self._assistant = Assistant(self.view, launch.base)
        self._launch = launch
        self._host = host
        self._prompt = self.view.prompt
        self._armed_to_quit = False

    def get_default_screen(self) -> MainScreen:
        return self.view

    def on_ready(self) -> None:
        self.run_worker(self._start())

    async def _start(self) -> None:
        try:
            await self._host.open()
            await self.view.follow()
            await (self._host.session.resume() if self._launch.resume else self._greet())
            if self._launch.prompt:
                await self._host.session.send(await self._with_files(self._launch.prompt))
            self.opened.set()
            await self._host.load_agent()
            self.view.redraw()
        except Exception as error:
            self.exit(error)
        finally:
            self.opened.set()

    async def _greet(self) -> None:
        if self._launch.greeting:
            self._note(self._launch.greeting, "yellow")
        if self.view.mirror.can_resume:
            self._note(
                f"This session has {wording.left_over(await self._host.session.status())}. Ctrl+R resumes.", "yellow"
            )
        elif not self.view.transcript.entries and not self.view.mirror.busy:
            self._note("Give the agent a task, and keep typing while it works. /help lists the keys.")
            for latest in await self._host.sessions(1) if self._launch.load else ():
                if left := wording.left_over(latest):
                    self._note(f"Your last session, {latest.id}, has {left}. /sessions reopens it.", "yellow")

    def _note(self, text: str, style: str = "dim") -> None:
        self.view.transcript.add(Note(text, style))
        self.view.transcript.follow()

    async def _guarded(self, work: Awaitable[object]) -> None:
        """Do what the user asked, or say plainly why not. The draft stays as it is."""
        await self.opened.wait()
        self.view.say("")
        try:
            await work
        except (MidrunError, OSError) as error:
            text = str(error)
            self.view.say(text[:1].upper() + text[1:], "red")
        self.view.redraw()

    # Sending

    async def action_enter(self) -> None:
        text = self._prompt.text
        if self.view.answering and not self.view.panel.editing_id and typed.is_plain(text):
            await self._guarded(self._submit(f"/reply {text}", "steer", False))
        else:
            await self.action_send(self._launch.enter)

    async def action_send(self, mode: Mode, interrupt: bool = False) -> None:
        if self.view.panel.editing_id:
            await self._guarded(self.editor.save())
        elif self._prompt.text.strip():
            await self._guarded(self._submit(self._prompt.text, mode, interrupt))

    async def _submit(self, line: str, mode: Mode, interrupt: bool) -> None:
        session = self._host.session
        match typed.parse(line, mode):
            case typed.Say(subagent=str(wanted), text=text):
                running = list(self.view.mirror.activity.subagents)
                await session.send(text, subagent=typed.choose(wanted, running, "running subagent"))
            case typed.Say() as say:
                interrupt = say.interrupt or (interrupt and say.mode == "steer")
                await session.send(await self._with_files(say.text), mode=say.mode, interrupt=interrupt)
            case typed.Command() as command:
                await self._run_command(command)
        self._prompt.recall.add(line)
        self._prompt.show("")
        self.view.transcript.follow()

    async def _with_files(self, text: str) -> Content:
        content, problems = await asyncio.to_thread(self._host.with_files, text, self._launch.base)
        for problem in problems:
            self._note(f"✗ {problem}", "yellow")
        return content

    async def _run_command(self, command: typed.Command) -> None:
        match command.name:
            case "yes" | "no":
                await self._answer(command.name == "yes", command.argument or None)
            case "reply":
                await self._reply(command.argument)
            case "retry":
                await self._host.session.retry()
            case "help" | "?" | "":
                self.action_help()
            case "cancel" | "stop":
                self.run_worker(self._guarded(self._halt(command.name)))
            case "resume":
                await self._host.session.resume()
            case "queue":
                self.action_choose_next()
            case "copy":
                self.copy_to_clipboard(self.view.narrator.last_answer)
            case "sessions" | "new":
                await self._choose_session(command.name == "new")
            case "quit" | "exit":
                self.exit()
            case _:
                raise typed.unknown(command)

    # The turn

    def action_cancel(self) -> None:
        if self.view.panel.editing_id:
            self.editor.leave()
            self.view.redraw()
        elif self.view.mirror.busy:
            self.run_worker(self._guarded(self._halt("cancel")))

    def action_stop(self) -> None:
        if self.view.mirror.busy:
            self.run_worker(self._guarded(self._halt("stop")))
        elif self._armed_to_quit:
            self.exit()
        else:
            self._armed_to_quit = True
            self.view.say("Nothing is running. Ctrl+C again quits.", "dim")
            self.set_timer(2, lambda: setattr(self, "_armed_to_quit", False))

    async def _halt(self, how: str) -> None:
        if how == "stop":
            await self._host.session.stop()
        elif dropped := await self._host.session.cancel():
            for message in dropped:
                self._prompt.recall.add(split_content(message.content)[0])
            self.view.say(f"Dropped {wording.count(len(dropped), 'message')} of yours. Up recalls them one by one.")
        if (await self._host.session.status()).silent:
            self.view.say(wording.SILENT)

    async def action_resume(self) -> None:
        await self._guarded(self._host.session.resume())

    async def action_retry(self) -> None:
        await self._guarded(self._host.session.retry())

    async def action_answer(self, approved: bool) -> None:
        if self.view.mirror.approval:
            await self._guarded(self._answer(approved, None))

    async def _answer(self, approved: bool, reason: str | None) -> None:
        if not (asked := self.view.mirror.approval):
            raise InvalidMessageError("no approval is waiting")
        await self._host.session.approve(asked.id, approved, reason=reason)

    async def _reply(self, text: str) -> None:
        if not (asked := self.view.mirror.question):
            raise InvalidMessageError("no question is waiting")
        await self.view.form.answer(self._host.session, asked, text)

    # The queue

    def action_choose_next(self) -> None:
        panel = self.view.panel
        panel.action_step(1 if panel.has_focus else 0)

    def action_to_prompt(self) -> None:
        self.view.set_focus(self._prompt)

    async def action_edit(self) -> None:
        await self._guarded(self.editor.begin())

    async def action_remove(self) -> None:
        await self._guarded(self.editor.remove())

    async def action_move(self, by: int) -> None:
        await self._guarded(self.editor.move(by))

    async def action_promote(self) -> None:
        await self._guarded(self.editor.promote())

    # The input

    def action_complete(self) -> None:
        if not self._assistant.complete():
            self.action_choose_next()

    def on_text_area_changed(self) -> None:
        self.run_worker(self._assistant.hint, group="hint", exclusive=True)  # type: ignore[arg-type]

    async def action_paste_image(self) -> None:
        await self._guarded(self._assistant.paste_image())

    def action_to(self, subagent: str) -> None:
        self._prompt.show(f"/to {subagent} {self._prompt.text}")
        self.action_to_prompt()

    def action_new_line(self) -> None:
        self._prompt.action_new_line()

    def action_recall(self) -> None:
        self._prompt.action_earlier()

    # The transcript and other sessions

    def action_help(self) -> None:
        self._note(HELP, "")

    def action_fold(self) -> None:
        self.view.transcript.toggle_folds()

    def action_page(self, direction: int) -> None:
        self.view.transcript.scroll_lines(direction * max(self.view.transcript.size.height - 2, 1))

    async def _choose_session(self, new: bool) -> None:
        if not self._launch.saves:
            raise InvalidMessageError("this session is kept in memory only, so there is no other to switch to")
        if new:
            await self._switch(None)
            return
        from midrun.views.tui.picker import Picker

        if not (others := [each for each in await self._host.sessions(200) if each.id != self._host.session.id]):
            raise InvalidMessageError("there is no other saved session here")

        async def chosen(session_id: str | None) -> None:
            if session_id:
                await self._guarded(self._switch(session_id))

        self.push_screen(Picker(others), chosen)

    async def _switch(self, session_id: str | None) -> None:
        self.editor.leave()
        left = await self._host.switch(session_id)
        await self.view.follow()
        if left and (unfinished := wording.left_over(left)):
            self.view.say(f"Session {left.id} is put away with {unfinished}.")
        await self._greet()
