"""Markdown that a service takes only so much of at once."""

from __future__ import annotations

import re
from collections.abc import Iterator

_FENCE = re.compile(r"[ \t]{0,12}(`{3,40}(?=[^`]*$)|~{3,40})(.*)")
_FENCE_ROOM = 256


def fenced(text: str, language: str = "") -> str:
    """`text` as code, whatever backticks it has."""
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text}\n{fence}"


def size(text: str) -> int:
    """In UTF-16 units, which is the most that any service counts a character as."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def lines(text: str) -> Iterator[tuple[str, str | None]]:
    """Each line, with the line that opened the code block that is still open after it."""
    opener: re.Match[str] | None = None
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if mark := _FENCE.match(line):
            if opener is None:
                opener = mark
            elif mark[1].startswith(opener[1]) and not mark[2].strip():
                opener = None
        yield line, opener[0][:100].rstrip() if opener else None


def split(text: str, limit: int) -> list[str]:
    """Parts of at most that size, cut between lines, or else words. A code block is closed and opened again."""
    if size(text) <= limit:
        return [text]
    room, parts = limit - _FENCE_ROOM, []
    part: list[str] = []
    used, inside = 0, None
    for line, inside_after in lines(text):
        for piece in _pieces(line, room):
            if part and used + size(piece) > room:
                parts.append("".join(part).removesuffix("\n") + _closing(inside))
                part, used = [f"{inside}\n"] if inside else [], 0
            part.append(piece)
            used += size(piece)
        inside = inside_after
    return [each for each in [*parts, "".join(part)] if each.strip()]


def _closing(opener: str | None) -> str:
    mark = _FENCE.match(opener or "")
    return f"\n{mark[0].removesuffix(mark[2])}" if mark else ""


def _pieces(line: str, room: int) -> Iterator[str]:
    start = 0
    while start < len(line):
        piece = line[start : start + room]
        if size(piece) > room:
            piece = piece[: room // 2]
        if start + len(piece) < len(line):
            piece = piece[: piece.rfind(" ", len(piece) // 2) + 1 or None]
        yield piece
        start += len(piece)
