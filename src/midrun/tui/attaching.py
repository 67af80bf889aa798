"""Helps to attach files: completes an `@path`, confirms what a draft would attach, and takes a clipboard image."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from midrun.delivery.attachments import resolve_attachments
from midrun.folder import private_folder
from midrun.queue.labels import split_content
from midrun.queue.message import new_id

_MENTION = re.compile(r"(?<!\S)@((?:\\.|[^\s\\])*)$")


def mention_at_end(line: str) -> str | None:
    match = _MENTION.search(line[-1024:])
    return match[0] if match else None


def mention(path: str) -> str:
    return "@" + re.sub(r"""([\s'"`\\])""", r"\\\1", path)


def completions(typed: str, base: Path) -> list[str]:
    """Each `@path` that `typed` could be the start of."""
    folder, slash, start = re.sub(r"\\(.)", r"\1", typed[1:]).rpartition("/")
    found = []
    with suppress(OSError, ValueError), os.scandir(base / os.path.expanduser(folder + slash)) as entries:  # noqa: PTH111
        for entry in entries:
            if entry.name.casefold().startswith(start.casefold()) and (start or not entry.name.startswith(".")):
                found.append(mention(folder + slash + entry.name) + ("/" if entry.is_dir() else " "))
    return sorted(found)


def preview(text: str, base: Path) -> tuple[list[str], list[str]]:
    """The names of what `text` would attach, and the problems."""
    content, problems = resolve_attachments(text, base)
    return split_content(content)[1], problems


def from_clipboard(base: Path) -> list[str]:
    """The paths of the files on the clipboard. An image is saved as a file first, so it is attached like any other."""
    from PIL import Image, ImageGrab

    try:
        found = ImageGrab.grabclipboard()
    except (OSError, NotImplementedError):
        return []
    if not isinstance(found, Image.Image):
        return found or []
    path = private_folder(base) / f"clipboard-{new_id()[:8]}.png"
    found.save(path)
    return [path.relative_to(base).as_posix()]
