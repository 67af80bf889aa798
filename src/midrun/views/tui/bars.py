"""The lines around the input: the status, the keys that apply now, approvals, questions and subagents."""

from __future__ import annotations

import time
from collections.abc import Iterable

from rich.style import Style
from rich.text import Text
from textual import events
from textual.widgets import Static

from midrun.model.text import one_line
from midrun.views import wording
from midrun.views.tui.mirror import Mirror

Key = tuple[str, str, str]
"""A key as shown, what it does, and the action that a click on it runs."""


class Bar(Static):
    """Text whose parts can be clicked. It takes no room while it is empty, and never takes the focus."""

    ALLOW_SELECT = False
    _shown: Text | None = None

    def show(self, text: Text) -> None:
        if text != self._shown:
            lines_before = self._shown and self._shown.plain.count("\n")
            self._shown, self.display = text, bool(text)
            self.update(text, layout=lines_before != text.plain.count("\n") or self.has_class("wraps"))

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            await self.app.run_action(action, self)


def clickable(text: Text, action: str) -> Text:
    text.stylize(Style(meta={"action": action}))
    return text


def keys(offered: Iterable[Key], width: int) -> Text:
    """As many of the keys as fit, in order."""
    line = Text()
    for key, label, action in offered:
        part = clickable(Text.assemble((key, "bold"), (f" {label}", "dim")), action)
        if line.cell_len + part.cell_len <= width:
            line.append_text(part).append("  ")
    line.rstrip()
    return line


def status(mirror: Mirror, model: str, loading: bool, where: str, width: int) -> Text:
    activity, waiting = mirror.activity, mirror.activity.now_waiting
    if activity.approvals:
        state = ("? approval", "bold yellow")
    elif asked := mirror.question:
        state = (f"? {asked.kind}", "bold yellow")
    elif mirror.running:
        since = f" {wording.duration(time.time() - waiting.since)}" if waiting else ""
        state = (f"● {'background' if waiting and waiting.on == 'background' else 'working'}{since}", "bold yellow")
    else:
        state = ("○ loading" if loading else "■ held" if mirror.can_resume else "○ idle", "bold")
    rest = f" · {wording.tokens(activity.total_usage)} · {where}"
    room = max(width - len(state[0]) - len(rest) - 3, 8)
    name = model if len(model) <= room else model.partition(":")[2].rpartition("/")[2] or model
    return Text.assemble(state, (f" · {one_line(name, room)}{rest}", "dim"))


def approval(mirror: Mirror, width: int) -> Text:
    if not (asked := mirror.approval):
        return Text()
    others = f" (1 of {len(mirror.activity.approvals)})" * (len(mirror.activity.approvals) > 1)
    answers = keys([("^Y", "allow", "app.answer(True)"), ("^N", "refuse", "app.answer(False)")], width)
    summary = one_line(asked.summary, max(width - len(others) - 32, 8))
    return Text.assemble((f"? Allow {summary}?{others}", "bold yellow"), "  ", answers)


def question(mirror: Mirror, part: int, answering: bool) -> Text:
    if not (asked := mirror.question):
        return Text()
    what = asked.questions[part]["header"] if asked.questions else one_line(asked.summary, 40)
    how = "type a number, a label or your own answer" if answering else "/reply TEXT answers it"
    return Text.assemble((f"? {one_line(what)}: ", "bold yellow"), how)


def subagents(mirror: Mirror) -> Text:
    return Text("\n").join(
        clickable(
            Text.assemble((f"◆ /to {one_line(each.id[:8])} ", "cyan"), (one_line(each.task), "dim")),
            f"app.to({each.id[:8]!r})",
        )
        for each in mirror.activity.running_subagents[:4]
    )
