"""What the transcript is made of. Styles use the terminal's own colours, so they suit light and dark alike."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from midrun.model import events
from midrun.model.text import clip, printable
from midrun.model.tool_text import EVENT_CHARS
from midrun.views import wording

_FOLDED_CHARS = 200
_DIFFED = ("old_text", "new_text", "content")
_DIFF_STYLES = {"+": "green", "-": "red"}


class Entry(ABC):
    unfolded = False
    spaced = True
    """Whether a blank line goes above it."""

    @abstractmethod
    def render(self) -> RenderableType: ...


@dataclass(eq=False)
class Note(Entry):
    text: str
    style: str = "dim"

    def render(self) -> RenderableType:
        return Text(printable(self.text), self.style)


@dataclass(eq=False)
class Landing(Entry):
    """Marks where a message went into the conversation."""

    message: events.MessageChanged

    def render(self) -> RenderableType:
        message = self.message
        head = Text(f"▶ {wording.heading(message)}", "bold magenta" if message.source else "bold green")
        if message.state != "delivered":
            sent = message.state == "claimed"
            fate = "sent to the model" if sent else f"not delivered, {message.state}"
            head.append(f"  {fate}", "not bold dim" if sent else "not bold yellow")
        return Group(head, _block([(line, "") for line in wording.body(message).splitlines()], 8, self.unfolded, 600))


@dataclass(eq=False)
class Answer(Entry):
    text: str = ""
    is_markdown: bool = True

    def render(self) -> RenderableType:
        if not self.is_markdown:
            return Text(printable(self.text))
        from midrun.views.tui.markdown import SafeMarkdown

        return SafeMarkdown(printable(self.text))


@dataclass(eq=False)
class ToolCall(Entry):
    started: events.ToolStarted
    output: str = ""
    ok: bool | None = None
    """`None` while it runs."""
    asked: events.ApprovalRequested | None = None
    """Until it is answered, nothing that it asks for is folded or cut."""

    def add_progress(self, text: str) -> None:
        self.output = (self.output + text)[-EVENT_CHARS:]

    def render(self) -> RenderableType:
        mark, style = {None: ("○", "yellow"), True: ("●", "cyan"), False: ("✗", "red")}[self.ok]
        owner = f"subagent {self.started.subagent[:8]} · " if self.started.subagent else ""
        head = Text.assemble((f"{mark} ", style), (printable(owner), "dim"), (printable(self.started.summary), "bold"))
        if self.asked:
            head = Text(printable(f"? {owner}{self.asked.tool} needs approval"), "bold yellow")
            return Group(head, _block(_in_full(self.asked.args), 0, unfolded=True))
        diff = _diff(self.started.args) if self.ok is not False else []
        output = [(line, "dim") for line in self.output.splitlines() if line.strip() or self.unfolded]
        if self.ok is None:
            output = output if self.unfolded else output[-3:]
        body = _block(diff, 12, self.unfolded) if diff else _block(output, 3, self.unfolded)
        return Padding.indent(Group(head, body), 2 if owner else 0)


def _in_full(args: dict[str, Any]) -> list[tuple[str, str]]:
    diff = _diff(args)
    rest = {name: value for name, value in args.items() if not diff or name not in _DIFFED}
    return [
        (line, "") for name, value in rest.items() for line in f"{name}: {wording.answer(value)}".split("\n")
    ] + diff


def _diff(args: dict[str, Any]) -> list[tuple[str, str]]:
    """The change that a call to write or edit a file asks for."""
    old, new = args.get("old_text", ""), args.get("new_text", args.get("content"))
    if "path" not in args or not isinstance(old, str) or not isinstance(new, str):
        return []
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[3:]
    return [(line, _DIFF_STYLES.get(line[:1], "dim")) for line in lines]


def _block(lines: list[tuple[str, str]], room: int, unfolded: bool, width: int = _FOLDED_CHARS) -> RenderableType:
    hidden = 0 if unfolded or len(lines) <= room + 1 else len(lines) - room
    shown = [
        Text(printable(line if unfolded else clip(line, width)), style) for line, style in lines[: len(lines) - hidden]
    ]
    if hidden:
        shown.append(Text(f"… {hidden} more lines (^O)", "dim italic"))
    return Padding.indent(Text("\n").join(shown), 2) if shown else Group()
