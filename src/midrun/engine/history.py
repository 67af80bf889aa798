"""A session's conversation in the store: one row a message, of which a save writes only what changed."""

from __future__ import annotations

import json
from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelRequest

from midrun.store.base import Transaction


def decode(bodies: Sequence[str]) -> list[ModelMessage]:
    return ModelMessagesTypeAdapter.validate_json(f"[{','.join(bodies)}]")


def _encode(message: ModelMessage) -> str:
    (data,) = ModelMessagesTypeAdapter.dump_python([message], mode="json", fallback=repr)
    # A lone surrogate from a tool or model can be neither stored nor sent on.
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


class History:
    """What this process knows to be stored."""

    def __init__(self) -> None:
        self.messages: list[ModelMessage] = []
        self.version = 0

    def difference(self, messages: Sequence[ModelMessage]) -> tuple[int, list[str]] | None:
        """How many stored messages `messages` starts with, and the rest of it encoded. `None` if nothing changed."""
        saved = self.messages
        kept = len(saved)
        if saved and isinstance(saved[-1], ModelRequest):
            kept -= 1  # pydantic-ai finishes a request in place as it sends it.
        if saved[:kept] != list(messages[:kept]):  # Something compacted or merged earlier messages.
            pairs = enumerate(zip(saved, messages, strict=False))
            kept = next((i for i, (old, new) in pairs if old is not new and old != new), min(kept, len(messages)))
        if kept == len(saved) == len(messages):
            return None
        return kept, [_encode(message) for message in messages[kept:]]


def write(tx: Transaction, difference: tuple[int, list[str]] | None) -> int:
    """Apply a `History.difference`, and return the history's version."""
    if difference:
        tx.write("history", *difference)
        tx.update(history_version=tx.header.history_version + 1)
    return tx.header.history_version
