"""What the SQL stores share: named queries, migrations, and a transaction that gathers its writes as rows."""

from __future__ import annotations

import re
import time
from abc import abstractmethod
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

from midrun.model.codec import dump_content, dump_entry, dump_fields, load_message
from midrun.model.errors import StoreError
from midrun.model.header import Header
from midrun.model.message import SETTLED, Lane, QueuedMessage, State, lane_of
from midrun.store.base import KEEP_EVENTS, KEEP_SETTLED, Log, Transaction

Row: TypeAlias = tuple[Any, ...]

_SQL = files(__package__) / "sql"
_NO_LIMIT = 2**62
_FORGET_EVERY = 100
"""Old rows are removed once in this many, not on every commit."""


def queries(dialect: str, schema: str) -> dict[str, str]:
    """The shared queries and the dialect's own, by the name in the `-- name:` line above each."""
    text = "".join((_SQL / f"{name}.sql").read_text("utf-8") for name in ("shared", dialect))
    _, *pieces = re.split(r"^-- name: (\w+)\n", text.replace("{schema}", schema), flags=re.MULTILINE)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def migrations(dialect: str, version: int) -> list[tuple[int, str]]:
    """The number and script of each migration that a database at `version` lacks."""
    scripts = sorted((_SQL / f"{dialect}_migrations").iterdir(), key=lambda script: script.name)
    if version > len(scripts):
        raise StoreError(
            f"the database has format {version}, and this midrun reads formats up to {len(scripts)}: upgrade midrun"
        )
    return [(number, script.read_text("utf-8")) for number, script in enumerate(scripts, 1) if number > version]


class Changes(NamedTuple):
    messages: list[Row]
    """In the order of the table's columns. An empty `content` leaves the stored one as it is."""
    entries: list[Row]
    cuts: list[tuple[Log, int, int]]
    """Ranges of entries to remove. None of them covers a new entry, unless that is already past keeping."""
    forget_settled: int | None


class RowTransaction(Transaction):
    """Reads through `fetch`, and keeps its writes for the store to commit."""

    def __init__(self, session: str, header: Header) -> None:
        super().__init__(header)
        self.session = session
        self._settled_before = self.header.settled
        self._events_before = self.header.last_event
        self._messages: dict[str, Row] = {}
        self._entries: list[Row] = []
        self._cuts: list[tuple[Log, int, int]] = []

    @abstractmethod
    async def fetch(self, query: str, *args: Any) -> Sequence[Sequence[Any]]:
        """The rows of the named query, whose first parameter is the session."""

    async def _fetch_messages(self, query: str, *args: Any) -> list[QueuedMessage]:
        return [load_message(*row) for row in await self.fetch(query, *args)]

    async def get(self, message_id: str) -> QueuedMessage | None:
        return next(iter(await self._fetch_messages("message_by_id", message_id)), None)

    async def find(self, key: str) -> QueuedMessage | None:
        return next(iter(await self._fetch_messages("message_by_key", key)), None)

    async def select(self, state: State, lane: Lane, limit: int | None = None) -> list[QueuedMessage]:
        return await self._fetch_messages("messages_in_line", state, lane, limit or _NO_LIMIT)

    async def read(self, log: Log, after: int = 0, limit: int | None = None) -> list[tuple[int, str]]:
        return [(number, body) for number, body in await self.fetch("entries", log, after, limit or _NO_LIMIT)]

    def _put(self, old: QueuedMessage | None, new: QueuedMessage) -> None:
        if old is None or old.content is not new.content:
            content = dump_content(new.content)
        else:
            content = self._messages[new.id][-1] if new.id in self._messages else ""
        settled = self.header.settled if new.state in SETTLED else None
        place = (new.state, lane_of(new), new.position, settled)
        self._messages[new.id] = (self.session, new.id, new.key, *place, time.time(), dump_fields(new), content)

    def _write(self, log: Log, number: int, body: str | QueuedMessage) -> None:
        self._entries.append((self.session, log, number, time.time(), dump_entry(body)))
        if log == "turns" and number % _FORGET_EVERY == 0:
            self._cuts.append((log, 0, number - KEEP_SETTLED))

    def _truncate(self, log: Log, length: int) -> None:
        self._cuts.append((log, length + 1, _NO_LIMIT))

    def changes(self) -> Changes:
        """Make the header the session's next version, and return everything else that goes with it."""
        header = self.header
        header.version += 1
        if header.last_event // _FORGET_EVERY > self._events_before // _FORGET_EVERY:
            self._cuts.append(("events", 0, header.last_event - KEEP_EVENTS))
        forget = header.settled // _FORGET_EVERY > self._settled_before // _FORGET_EVERY
        return Changes(
            list(self._messages.values()), self._entries, self._cuts, header.settled - KEEP_SETTLED if forget else None
        )


def session_row(session: str, header: Header) -> Row:
    return session, header.version, header.owner, header.has_work, time.time(), header.dump()
