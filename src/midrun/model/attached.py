"""Content that is more than a string. Imported only when a message has some, since it loads pydantic-ai."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cache

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.messages import BinaryContent, CachePoint, TextContent, UserContent, UserPromptPart

from midrun.model.errors import InvalidMessageError

_FILE_NAME = "midrun_file"


def text_file(name: str, text: str) -> TextContent:
    """A text file as plain text, which every model reads and the rule for outside text covers."""
    return TextContent(f"[attached file: {name}]\n{text}", metadata={_FILE_NAME: name})


def text_of(item: UserContent) -> str | None:
    """The text that the model reads for `item`, or `None` if it is not text."""
    if isinstance(item, str):
        return item
    return item.content if isinstance(item, TextContent) else None


def inlined(item: UserContent) -> UserContent:
    """`item`, or its text if it is a text file that a provider would paste into the prompt as it is."""
    if isinstance(item, BinaryContent) and item.media_type.startswith(("text/", "application/json", "application/xml")):
        return text_file(item.media_type, item.data.decode(errors="replace"))
    return item


def name_of(item: UserContent) -> str | None:
    """What to call `item` on screen, or `None` if it is not an attachment."""
    if isinstance(item, TextContent) and isinstance(item.metadata, dict):
        return item.metadata.get(_FILE_NAME)
    if isinstance(item, str | TextContent | CachePoint):
        return None
    return str(getattr(item, "url", item.identifier))


def copied(content: Sequence[UserContent]) -> tuple[UserContent, ...]:
    try:
        UserPromptPart(content)
    except ValueError as error:
        raise InvalidMessageError(f"the content is not pydantic-ai user content: {error}") from None
    return tuple(map(copy.copy, content))


def measure(content: Sequence[UserContent]) -> tuple[str, int, int]:
    """All of its text, how many other attachments it has, and their size in bytes."""
    return (
        "".join(text_of(item) or "" for item in content),
        sum(not isinstance(item, str | TextContent | CachePoint) for item in content),
        sum(len(item.data) for item in content if isinstance(item, BinaryContent)),
    )


@cache
def _adapter() -> TypeAdapter[list[UserContent]]:
    return TypeAdapter(list[UserContent], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def dump(content: Sequence[UserContent]) -> str:
    try:
        return _adapter().dump_json(list(content)).decode()
    except ValueError as error:
        raise InvalidMessageError(f"the content cannot be stored as JSON: {error}") from None


def load(encoded: str) -> tuple[UserContent, ...]:
    return tuple(_adapter().validate_json(encoded))
