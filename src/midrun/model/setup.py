"""What a turn is run with."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent

_SET_BY_THE_SESSION = frozenset(
    {"message_history", "conversation", "conversation_id", "run_id", "usage", "cancellation_token"}
)


@dataclass(frozen=True)
class Setup:
    agent: AbstractAgent[Any, Any]
    deps: Any = None
    run_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if taken := sorted(_SET_BY_THE_SESSION.intersection(self.run_options)):
            raise TypeError(f"a session sets {', '.join(taken)} itself")
