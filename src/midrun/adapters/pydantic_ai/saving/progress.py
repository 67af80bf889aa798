"""All that a run depends on besides its history, as data that can be stored."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_ai.usage import RunUsage

from midrun.kernel.data import codec
from midrun.kernel.data.nesting import flatten_deep_parts

Next: TypeAlias = Literal["request", "response", "again", "answered"]
"""What follows the saved history.

- `request`: the model is asked.
- `response`: the last response is acted on. Its open calls are made, or its output is validated.
- `again`: that response is given up, as after a failure or an interrupt, and the model is asked again.
- `answered`: its answer is saved, so only a steer takes the turn further.
"""

_USAGE = TypeAdapter(RunUsage)


@dataclass
class Progress:
    next: Next = "request"
    started: list[str] | None = None
    """The calls of the last response that are not safe to repeat, and have begun. `None` means that any may have."""
    deferred: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What those of its calls that have raised `CallDeferred` gave to it."""
    output_calls: list[str] = field(default_factory=list)
    """Those of its calls that give the run's output."""
    step: int = 0
    prompt_ids: list[str] = field(default_factory=list)
    """The messages that were the run's prompt."""
    output_retries: int = 0
    tool_retries: dict[str, int] = field(default_factory=dict)
    seconds: float = 0
    """How much of the turn's `timeout` is spent, if it has one."""
    enqueued: list[dict[str, Any]] = field(default_factory=list)
    """What was given to `ctx.enqueue`, and is not in the history yet."""
    background: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the key of its call, each subagent that works in the background."""

    tasks: dict[str, str] = field(default_factory=dict)
    """The open items of the agent's task list, by id."""
    budgeted_calls: list[dict[str, Any]] = field(default_factory=list)
    """The calls that count towards one of the harness's `ToolBudgets`."""

    def move_on(self, next: Next) -> None:
        """Leave the last response behind."""
        self.next, self.started, self.deferred, self.output_calls = next, None, {}, []

    def count_retries(self, succeeded: Collection[str], failed: Collection[str]) -> None:
        """Count a step's calls, by their tools' names, as pydantic-ai does."""
        kept = {name: count for name, count in self.tool_retries.items() if name not in succeeded}
        self.tool_retries = kept | {name: self.tool_retries.get(name, 0) + 1 for name in failed}

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(_DEFAULT, name)}

    @staticmethod
    def load(data: Mapping[str, Any]) -> Progress:
        return Progress(**{each.name: data[each.name] for each in fields(Progress) if each.name in data})


_DEFAULT = Progress()


def dump_usage(usage: RunUsage) -> dict[str, Any]:
    data: dict[str, Any] = _USAGE.dump_python(usage, mode="json", exclude_defaults=True)
    return data


def load_usage(data: Mapping[str, Any]) -> RunUsage:
    return _USAGE.validate_python(dict(data))


def dump_messages(messages: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    dumped: list[dict[str, Any]] = ModelMessagesTypeAdapter.dump_python(list(messages), mode="json", fallback=repr)
    for message in dumped:
        flatten_deep_parts(message)
    return dumped


def load_messages(data: Sequence[Mapping[str, Any]]) -> list[ModelMessage]:
    # Bytes are read back only from JSON text. A lone surrogate can be neither read nor sent on.
    return ModelMessagesTypeAdapter.validate_json(codec.dump_text(data).encode(errors="replace"))
