"""The words that every view uses for a message, a wait and a cost."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from midrun.kernel.data.events import EffectFailed, MessageChanged, ToolEnded, Usage, Waiting
from midrun.kernel.data.text import one_line

if TYPE_CHECKING:
    from midrun.api.status import Status
    from midrun.apps.display.parts import Said
    from midrun.kernel.data.fate import Fate

SILENT = "Its worker was told to end the turn, and has not been heard from. It may be frozen."

_FATES: dict[Fate, str] = {
    "ran": "ran",
    "failed": "failed",
    "refused": "refused",
    "never_started": "never started",
    "held_back": "held back for a steer",
    "interrupted": "interrupted",
    "still_running": "cut off, but may still finish",
}


def kind(message: MessageChanged) -> str:
    """What a waiting message is, as in `follow-up`."""
    if message.subagent:
        return f"steer to {message.subagent[:8]}"
    if message.interrupt:
        return "interrupt"
    if message.priority == "note":
        return "note"
    return "steer" if message.priority == "steering" else "follow-up"


def heading(said: Said) -> str:
    """As in `steer via slack`."""
    if said.kind == "unrecorded":
        return "user"
    if said.kind == "opening":
        return f"via {said.source}" if said.source else "you"
    what = f"steer to {said.subagent[:8]}" if said.subagent else said.kind
    return f"{what} via {said.source}" if said.source else what


def body(message: MessageChanged | Said) -> str:
    return " ".join(filter(None, [message.text, *(f"[{name}]" for name in message.attachments)]))


def fate(ended: ToolEnded) -> str:
    return _FATES[ended.fate]


def answer(output: object) -> str:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def waits_for(message: MessageChanged, waiting: Waiting | None, now: float) -> str:
    """As in `after shell: pytest, 12 s`."""
    if message.state == "held":
        return "until resumed"
    if message.state == "claimed":
        return "the model has it"
    if message.subagent:
        return "its next request"
    if message.priority == "note":
        return "with the next request"
    if message.priority == "follow_up":
        return "after this turn"
    if message.interrupt or waiting is None or waiting.on == "background":
        return "next"
    return f"after {awaited(waiting)}, {duration(now - waiting.since)}"


def awaited(waiting: Waiting) -> str:
    """As in `approval of shell: pytest`."""
    words = {"approval": "approval of {}", "question": "an answer to {}", "background": "{} in the background"}
    return "the provider's wait" if waiting.on == "provider" else words.get(waiting.on, "{}").format(waiting.summary)


def tasks_left(tasks: Sequence[str]) -> str:
    return f"After the steer, the agent left {count(len(tasks), 'task')} open: {one_line('; '.join(tasks), 300)}"


def outage(waiting: Waiting, now: float) -> str:
    """A wait for the provider, counting down."""
    if waiting.until is None:
        return waiting.summary
    return f"{waiting.summary.partition('; trying again')[0]}; trying again {due(waiting.until - now)}"


def given_up(effect: EffectFailed) -> str:
    """As in `the reply to slack failed: no such channel`."""
    kind = effect.kind.partition(":")[0]  # A reply's repeats its destination.
    return f"the {kind} to {effect.target} {effect.state}{f': {effect.error}' if effect.error else ''}"


def duration(seconds: float) -> str:
    return f"{max(seconds, 0):.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def due(seconds: float) -> str:
    """As in `in 3 h`."""
    if seconds < 7_200:
        return f"in {duration(seconds)}" if seconds >= 1 else "now"
    return f"in {seconds / 3_600:.0f} h" if seconds < 172_800 else f"in {seconds / 86_400:.0f} days"


def tokens(usage: Usage) -> str:
    """As in `12.3k in, 85% cached, 410 out`."""
    return f"{_short(usage.input_tokens)} in, {cached(usage)}, {_short(usage.output_tokens)} out"


def traffic(usage: Usage) -> str:
    return f"{_short(usage.input_tokens)} in, {_short(usage.output_tokens)} out"


def cached(usage: Usage) -> str:
    return f"{usage.cached_tokens / (usage.input_tokens or 1):.0%} cached"


def state(status: Status) -> str:
    """As in `working`, `idle` or `1 approval waiting`."""
    if status.state == "busy" and not (status.approvals or status.questions):
        return "working"
    return left_over(status) or ("failed" if status.error else "idle")


def left_over(status: Status) -> str:
    """What a session that is not running has yet to do, or nothing."""
    if status.state == "damaged":
        return "damaged data"
    if status.approvals or status.questions:
        return f"{open_requests(status)} waiting"
    waiting = status.queued + status.held
    if waiting:
        return f"{count(waiting, 'message')} {'waiting' if status.queued else 'held'}"
    if status.state != "idle":
        return "an unfinished turn"
    return f"{count(len(status.background), 'result')} to come" if status.background else ""


def open_requests(status: Status) -> str:
    """As in `2 approvals and 1 question`."""
    numbers = {"approval": len(status.approvals), "question": len(status.questions)}
    return " and ".join(count(number, noun) for noun, number in numbers.items() if number)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _short(number: int) -> str:
    return str(number) if number < 1_000 else f"{number / 1e3:.1f}k" if number < 1e6 else f"{number / 1e6:.1f}M"
