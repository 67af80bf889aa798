"""What was typed before, and the unsent draft. Both outlive the app."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

_KEPT = 500


class Recall:
    """Keeps its lines at `path`, if there is one. Losing that file loses no message."""

    def __init__(self, path: Path | None) -> None:
        self.draft = ""
        self._path = path
        self._lines: list[str] = []
        self._back = 0
        if path:
            with suppress(OSError, ValueError, KeyError, TypeError):
                saved = json.loads(path.read_bytes())
                self._lines, self.draft = list(map(str, saved["history"])), str(saved["draft"])

    def add(self, line: str) -> None:
        if line.strip():
            self._lines = [*(old for old in self._lines if old != line), line][-_KEPT:]
        self._back = 0

    def step(self, direction: int, shown: str) -> str | None:
        """The line before (1) or after (-1) the one `shown`, if there is any. After the last comes the draft."""
        if not 0 <= self._back + direction <= len(self._lines):
            return None
        if not self._back or shown != self._lines[-self._back]:
            self.draft = shown
        self._back += direction
        return self._lines[-self._back] if self._back else self.draft

    def save(self, draft: str) -> None:
        if self._path:
            with suppress(OSError):
                self._path.write_text(json.dumps({"history": self._lines, "draft": draft}))
