"""A stored conversation as the events that a view would have seen. It loads no agent code."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from midrun.model import events
from midrun.model.codec import EVENT_TEXT_CHARS, dumps
from midrun.model.text import clip
from midrun.model.tool_text import clipped, shown_diff, shown_output, summarise
from midrun.views.wording import REPLAYED


def replay(history: Iterable[dict[str, Any]]) -> Iterator[events.Event]:
    """A user's turn is shown as the model read it, label and all."""
    parts = (part for message in history for part in message["parts"])
    for number, part in enumerate(parts):
        match part:
            case {"part_kind": "user-prompt", "content": content}:
                yield _message(f"{REPLAYED}{number}", [content] if isinstance(content, str) else content)
            case {"part_kind": "compaction"}:
                yield events.Notice(kind="compacted", text="What came before was compacted. /export has all of it.")
            case {"part_kind": "text", "content": text}:
                yield events.TextDelta(text=f"{text}\n\n")
            case {"part_kind": "thinking", "content": thought} if thought:
                yield events.ThinkingDelta(text=thought)
            case {"part_kind": "tool-call", "tool_call_id": call_id, "tool_name": tool}:
                args = _arguments(part.get("args"))
                yield events.ToolStarted(call_id=call_id, tool=tool, summary=summarise(tool, args), args=clipped(args))
            case {"part_kind": "tool-return" | "retry-prompt", "tool_call_id": call_id, "content": content}:
                ok = part["part_kind"] == "tool-return" and part.get("outcome", "success") == "success"
                output = shown_output(content if isinstance(content, str) else dumps(content))
                yield events.ToolEnded(call_id=call_id, ok=ok, output=output, diff=shown_diff(part.get("metadata")))


def _message(id: str, items: list[Any]) -> events.MessageChanged:
    texts = [item if isinstance(item, str) else item.get("content") for item in items]
    files = [item for item, text in zip(items, texts, strict=True) if text is None and item["kind"] != "cache-point"]
    return events.MessageChanged(
        id=id,
        state="delivered",
        priority="follow_up",
        delivery="started",
        text=clip("\n".join(filter(None, texts)), EVENT_TEXT_CHARS),
        attachments=[str(file.get("url") or file.get("identifier") or "file") for file in files],
    )


def _arguments(args: object) -> dict[str, Any]:
    if isinstance(args, str):
        with suppress(ValueError):
            args = json.loads(args)
    return args if isinstance(args, dict) else {}
