"""Helps with the draft: completes paths and commands, confirms attachments, and takes a clipboard image."""

from __future__ import annotations

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from midrun.model.attachments import resolve_attachments
from midrun.model.errors import InvalidMessageError
from midrun.model.folder import private_folder
from midrun.model.labels import split_content
from midrun.model.message import new_id
from midrun.model.text import one_line
from midrun.views.tui.help import COMMANDS
from midrun.views.tui.screen import MainScreen

_HINT_SECONDS = 0.15
_MENTION = re.compile(r"(?<!\S)@((?:\\.|[^\s\\])*)$")


class Assistant:
    def __init__(self, screen: MainScreen, base: Path) -> None:
        self._screen, self._prompt, self._base = screen, screen.prompt, base

    def complete(self) -> bool:
        """Complete what is at the cursor, and say whether it is something that can be."""
        start, choices = self._choices()
        if start:
            self._prompt.complete(start, choices)
        return bool(start)

    async def hint(self) -> None:
        """Once the typing pauses, show what Tab offers or else what the draft would attach."""
        await asyncio.sleep(_HINT_SECONDS)
        start, choices = self._choices()
        if choices and choices != [f"{start} "]:
            names = (re.sub(r"^@.*/(?=.)", "", choice).strip() for choice in choices[:40])
            hint = Text.assemble(("Tab ", "bold"), (one_line("  ".join(names), 200), "dim"))
        else:
            content, problems = await asyncio.to_thread(resolve_attachments, self._prompt.text, self._base)
            files = split_content(content)[1]
            lines = [Text(f"+ attached: {one_line(', '.join(files), 200)}", "green")] * bool(files)
            hint = Text("\n").join(lines + [Text(f"✗ {one_line(problem, 200)}", "yellow") for problem in problems])
        self._screen.draft_hint.show(hint)

    async def paste_image(self) -> None:
        if not (paths := await asyncio.to_thread(_from_clipboard, self._base)):
            raise InvalidMessageError("the clipboard has no image that can be read here; drag a file in instead")
        gap = " " * bool(self._prompt.before_cursor[-1:].strip())
        self._prompt.insert(f"{gap}{' '.join(map(_mention, paths))} ")

    def _choices(self) -> tuple[str, list[str]]:
        """What is being typed at the cursor, and how it could go on."""
        line = self._prompt.before_cursor
        if typed := _MENTION.search(line[-1024:]):
            return typed[0], _paths(typed[0], self._base)
        if self._prompt.cursor_location[0] == 0 and re.fullmatch(r"/\w*|/to \S*", line):
            subagents = [f"/to {id[:8]} " for id in self._screen.mirror.activity.subagents]
            words = subagents if " " in line else [f"/{name} " for name in COMMANDS]
            return line, [word for word in words if word.startswith(line.lower())]
        return "", []


def _mention(path: str) -> str:
    return "@" + re.sub(r"""([\s'"`\\])""", r"\\\1", path)


def _paths(typed: str, base: Path) -> list[str]:
    """Each `@path` that `typed` could be the start of."""
    folder, slash, start = re.sub(r"\\(.)", r"\1", typed[1:]).rpartition("/")
    found = []
    with suppress(OSError, ValueError), os.scandir(base / os.path.expanduser(folder + slash)) as entries:  # noqa: PTH111
        for entry in entries:
            if entry.name.casefold().startswith(start.casefold()) and (start or not entry.name.startswith(".")):
                found.append(_mention(folder + slash + entry.name) + ("/" if entry.is_dir() else " "))
    return sorted(found)


def _from_clipboard(base: Path) -> list[str]:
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
