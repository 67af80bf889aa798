"""Going back and branching, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from midrun.model.errors import SessionStateError

OnConflict: TypeAlias = Literal["refuse", "keep", "overwrite"]
"""What to do about a conflicting file: change nothing at all, keep that file as it is, or overwrite it."""


@dataclass(frozen=True)
class FileChange:
    path: str
    """Within the workspace. A folder's ends with a slash."""
    change: Literal["added", "modified", "deleted"]
    patch: str = ""
    """A unified diff, or one line that says why there is none."""


@dataclass(frozen=True)
class FileNote:
    """A file that conflicts, or was left alone, and why."""

    path: str
    reason: str


class FilesError(SessionStateError):
    """The workspace cannot be snapshotted, copied or restored. Nothing was changed."""

    code = "files"
