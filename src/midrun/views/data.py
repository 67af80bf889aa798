"""A session's objects as the JSON data that the HTTP API and `--json` give."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from midrun.model.codec import summary
from midrun.model.message import QueuedMessage
from midrun.model.status import Snapshot

_MORE = ("delivery_mode", "metadata", "key", "attempts", "run_id", "request", "created_at", "claimed_at", "settled_at")


def shown(message: QueuedMessage) -> dict[str, Any]:
    return summary(message) | {name: getattr(message, name) for name in (*_MORE, "reply_to")}


def shown_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    messages = list(map(shown, snapshot.messages))
    return {"status": asdict(snapshot.status), "messages": messages, "history": snapshot.history}
