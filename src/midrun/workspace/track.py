"""One session's view of one folder: its snapshots, and who changed each file when.

A change is the agent's if it was made while the agent ran tools, or by a rewind or a merge. Any other is the user's.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from midrun.model.branches import FileChange, FileNote, FilesError
from midrun.model.message import new_id
from midrun.workspace import cleanup, git, patches, plans, restore, scan, trees
from midrun.workspace.vault import DATABASE, Entry, Vault, open_vault, place_for

Who = Literal["agent", "user"]


class Mark(NamedTuple):
    """The files at one moment."""

    snapshot: str
    tick: int


@dataclass(frozen=True)
class Prepared:
    """A restore that has been worked out, and has changed no file yet."""

    id: str
    before: Mark
    changes: list[FileChange]
    conflicts: list[FileNote]
    left: list[FileNote]


class _State(NamedTuple):
    snapshot: str
    tick: int
    working: bool


@dataclass(frozen=True)
class Track:
    """It is plain data, so a session can store it. Each method may be called from any thread or process."""

    folder: str
    place: str
    """Where its snapshots are. A fork shares its parent's."""
    id: str = field(default_factory=new_id)

    @classmethod
    def of(cls, folder: str | Path) -> Self:
        real = os.path.realpath(folder)
        return cls(real, str(place_for(real)))

    @property
    def is_copy(self) -> bool:
        return Path(self.folder) == Path(self.place, "forks", self.id)

    @property
    def is_here(self) -> bool:
        """Whether this machine has the folder and its snapshots."""
        return Path(self.place, DATABASE).exists() and Path(self.folder).is_dir()

    def mark(self, *, running: bool = False) -> Mark:
        """Snapshot the folder, and keep that. While `running` tools, the answer is the files from before they began."""
        with open_vault(Path(self.place)) as vault:
            state = self._state(vault)
            if not (running and state and state.working):
                state = self._observe(vault)
            mark = self._keep(vault, state)
            cleanup.tidy_if_due(vault, Path(self.place))
            return mark

    def begin_work(self) -> None:
        """The agent is about to run tools."""
        with open_vault(Path(self.place)) as vault:
            self._observe(vault, working=True)

    def end_work(self) -> None:
        """The agent's tools have all ended."""
        with open_vault(Path(self.place)) as vault:
            self._observe(vault, by=["agent"])

    def left_out(self, snapshot: str) -> list[FileNote]:
        with self._open() as vault:
            return list(trees.left_out(vault, snapshot))

    def diff(self, since: str) -> list[FileChange]:
        """How the folder now differs from a snapshot."""
        with self._open() as vault:
            steps = trees.difference(vault, since, scan.snapshot(vault, self.folder))
            if self.is_copy:  # It never had what was left out.
                steps = {path: step for path, step in steps.items() if step[1] or not trees.is_kind(step[0], "out")}
            return patches.describe(vault, steps)

    def prepare_rewind(self, to: Mark, *, overwrite: bool = False, running: bool = False) -> Prepared:
        with self._open() as vault:
            if not vault.db.execute("SELECT 1 FROM kept WHERE snapshot = ?", (to.snapshot,)).fetchone():
                raise FilesError(f"the snapshot of the files was cleaned up after {cleanup.KEEP_DAYS} days")
            now = self._look(vault, running)
            agent, user = self._touched(vault, "agent", to.tick), self._touched(vault, "user", to.tick)
            return self._prepare(vault, now, plans.rewind(vault, now.snapshot, to.snapshot, agent, user, overwrite))

    def prepare_merge(self, fork: Track, base: str, *, overwrite: bool = False, running: bool = False) -> Prepared:
        with self._open() as vault:
            now, theirs = self._look(vault, running), scan.snapshot(vault, fork.folder)
            return self._prepare(vault, now, plans.merge(vault, now.snapshot, base, theirs, overwrite))

    def finish(self, id: str) -> list[FileNote]:
        """Carry out a prepared restore, or the rest of it, and name the files that it had to leave.

        Once it has been carried out, calling this again changes nothing.
        """
        with self._open() as vault:
            row = vault.db.execute("SELECT steps, missed FROM restores WHERE id = ?", (id,)).fetchone()
            if row is None:
                return [FileNote(".", "the snapshot of the files was cleaned up before it was restored")]
            if row[1] is not None:
                return [FileNote(*note) for note in json.loads(row[1])]
            steps: trees.Steps = {
                path: (old and Entry(*old), new and Entry(*new)) for path, (old, new) in json.loads(row[0]).items()
            }
            missed = restore.apply(vault, self.folder, steps)
            self._observe(vault, restored=steps)
            notes = json.dumps([(note.path, note.reason) for note in missed.values()])
            vault.db.execute("UPDATE restores SET steps = '{}', missed = ? WHERE id = ?", (notes, id))
            return list(missed.values())

    def copy(self, snapshot: str) -> Track:
        """A new folder that holds a snapshot's files. A copy that a kill leaves half made is cleaned up later."""
        id = new_id()
        folder = Path(self.place, "forks", id)
        with self._open() as vault:
            steps = trees.difference(vault, None, snapshot)
            folder.mkdir(parents=True)
            try:
                git.lend_history(self.folder, folder)
                made = [(folder / path, new) for path, (_, new) in steps.items() if new and new.kind != "out"]
                for file, entry in made:
                    file.mkdir() if entry.kind == "dir" else restore.write(vault, str(folder), file, entry)
                for file, entry in reversed(made):
                    if entry.kind == "dir":
                        file.chmod(entry.mode)
            except BaseException:
                cleanup.remove(folder)
                raise
            copy = Track(str(folder), self.place, id)
            copy._keep(vault, copy._observe(vault))
            self._keep(vault, _State(snapshot, 0, False))
            return copy

    def keep(self, snapshot: str) -> None:
        """Put off the cleaning up of a snapshot that is still needed."""
        with self._open() as vault:
            vault.db.execute("UPDATE kept SET used = ? WHERE snapshot = ?", (time.time(), snapshot))

    def forget(self) -> None:
        """The session is gone. If the folder is a fork's copy, so is that."""
        if Path(self.place, DATABASE).exists():
            with open_vault(Path(self.place)) as vault:
                vault.db.execute("DELETE FROM tracks WHERE id = ?", (self.id,))
                vault.db.execute("DELETE FROM touched WHERE track = ?", (self.id,))
            if self.is_copy:
                cleanup.remove(Path(self.folder))

    @contextmanager
    def _open(self) -> Iterator[Vault]:
        if not self.is_here:
            raise FilesError(f"the workspace {self.folder} or its snapshots are gone, or are on another machine")
        with open_vault(Path(self.place)) as vault:
            yield vault

    def _state(self, vault: Vault) -> _State | None:
        row = vault.db.execute("SELECT snapshot, tick, working FROM tracks WHERE id = ?", (self.id,)).fetchone()
        return _State(*row) if row else None

    def _look(self, vault: Vault, running: bool) -> _State:
        """Observe the folder from outside the turn, which may be in the middle of its tools."""
        state = self._state(vault)
        if running and state and state.working:
            return self._observe(vault, by=["agent"], working=True)
        return self._observe(vault)

    def _observe(
        self, vault: Vault, *, by: Iterable[Who] = (), working: bool = False, restored: trees.Steps | None = None
    ) -> _State:
        """Snapshot the folder, and note who changed what since the last time."""
        last, snapshot = self._state(vault), scan.snapshot(vault, self.folder)
        # Ticks follow the clock, so that they keep rising even after this track has been cleaned up.
        tick = max(time.time_ns(), last.tick + 1 if last else 0)
        # Tools that began and never ended were killed. No one knows whose those changes are, so they are conflicts.
        by = by or (["agent", "user"] if last and last.working else ["user"])
        for path, (_, new) in trees.difference(vault, last.snapshot if last else snapshot, snapshot).items():
            ours = restored and path in restored and restored[path][1] == new
            rows = [(self.id, who, os.fsencode(path), tick) for who in (["agent"] if ours else by)]
            vault.db.executemany("REPLACE INTO touched VALUES (?, ?, ?, ?)", rows)
        vault.db.execute("REPLACE INTO tracks VALUES (?, ?, ?, ?, ?)", (self.id, snapshot, tick, working, time.time()))
        return _State(snapshot, tick, working)

    def _touched(self, vault: Vault, who: Who, since: int) -> set[str]:
        rows = vault.db.execute(
            "SELECT path FROM touched WHERE track = ? AND who = ? AND tick > ?", (self.id, who, since)
        )
        return {os.fsdecode(path) for (path,) in rows}

    def _keep(self, vault: Vault, state: _State) -> Mark:
        vault.db.execute("REPLACE INTO kept VALUES (?, ?)", (state.snapshot, time.time()))
        return Mark(state.snapshot, state.tick)

    def _prepare(self, vault: Vault, now: _State, plan: plans.Plan) -> Prepared:
        id = new_id()
        vault.db.execute("INSERT INTO restores VALUES (?, ?, NULL, ?)", (id, json.dumps(plan.steps), time.time()))
        return Prepared(id, self._keep(vault, now), patches.describe(vault, plan.steps), plan.conflicts, plan.left)
