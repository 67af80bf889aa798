"""What the SQL stores share: named queries, migrations, reading rows, and a transaction's writes as rows."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

from midrun.kernel.data.codec import dump_content, dump_entry, dump_fields, load_effect, load_message
from midrun.kernel.data.effect import Effect
from midrun.kernel.data.errors import DamagedError, StoreError
from midrun.kernel.data.header import Header
from midrun.kernel.data.header_formats import FORMAT
from midrun.kernel.data.listing import Condition
from midrun.kernel.data.message import SETTLED, Lane, QueuedMessage, State, lane_of
from midrun.kernel.store.base import Listed
from midrun.kernel.store.transaction import KEEP, KEEP_EFFECTS, KEEP_SETTLED, PAGE_CHARS, Extra, Log, Node, Transaction

Row: TypeAlias = tuple[Any, ...]

TABLES = ("message", "entry", "node", "blob", "hold", "use", "record", "effect")
"""In the order that their rows go in, after the sessions' own."""
HEADER_COLUMN = 5
"""Where a session's row has its header."""

_SQL = files(__package__) / "sql"
_NO_LIMIT = 2**62
_FORGET_EVERY = 100
"""Old rows are removed once in this many, not on every commit."""


def queries(dialect: str, schema: str) -> dict[str, str]:
    """The shared queries and the dialect's own, by the name in the `-- name:` line above each."""
    text = "".join((_SQL / f"{name}.sql").read_text("utf-8") for name in ("shared", dialect))
    _, *pieces = re.split(r"^-- name: (\w+)\n", text.replace("{schema}", schema), flags=re.MULTILINE)
    named = dict(zip(pieces[::2], pieces[1::2], strict=True))
    among = {name.removeprefix("among_"): sql for name, sql in named.items() if name.startswith("among_")}
    return named | {f"sessions_{name}": named["sessions"].replace("{among}", sql) for name, sql in among.items()}


def check_format(version: int) -> None:
    if version > FORMAT:
        raise StoreError(
            f"the database has format {version}, and this midrun reads formats up to {FORMAT}: upgrade midrun"
        )


def migrations(dialect: str, version: int) -> list[tuple[int, str]]:
    """The number and script of each migration that a database at `version` lacks."""
    check_format(version)
    folder = _SQL / f"{dialect}_migrations"
    return [(number, (folder / f"{number:03}.sql").read_text("utf-8")) for number in range(version + 1, FORMAT + 1)]


def listed(session: str, updated: float, encoded: str, condition: Condition) -> Listed:
    try:
        return Listed(session, updated, Header.load(encoded, session), condition)
    except DamagedError:
        return Listed(session, updated, None, condition)


def census(rows: Iterable[Sequence[Any]]) -> dict[str, int]:
    """From the query of that name. The idle sessions are the rest of `all`."""
    counts = {condition: int(number) for condition, number in rows}
    everything = counts.pop("all")
    return counts | {"idle": everything - sum(counts.values()) + counts["stuck"]}


class SqlRows:
    """Reads one session's rows through `fetch(query, *parameters)`."""

    def __init__(
        self, session: str, fetch: Callable[..., Awaitable[Sequence[Any]]], leased: Callable[[str], bool]
    ) -> None:
        self.leased = leased
        self._session = session
        self._fetch = fetch

    async def _messages(self, query: str, *args: Any) -> list[QueuedMessage]:
        return [load_message(*row, session=self._session) for row in await self._fetch(query, self._session, *args)]

    async def get(self, message_id: str) -> QueuedMessage | None:
        return next(iter(await self._messages("message_by_id", message_id)), None)

    async def find(self, key: str) -> QueuedMessage | None:
        return next(iter(await self._messages("message_by_key", key)), None)

    async def select(self, state: State, lane: Lane, limit: int | None) -> list[QueuedMessage]:
        return await self._messages("messages_in_line", state, lane, limit or _NO_LIMIT)

    async def page(self, log: Log, after: int, limit: int) -> list[tuple[int, str]]:
        return [(n, body) for n, body in await self._fetch("page", self._session, log, after, limit, PAGE_CHARS)]

    async def nodes(self, line: str, low: int, high: int) -> dict[int, Node]:
        return {number: Node(kind, body) for number, kind, body in await self._fetch("nodes", line, low, high)}

    async def blob(self, line: str, digest: str) -> str | None:
        return next((data for (data,) in await self._fetch("blob", line, digest)), None)

    async def records(self, low: str, high: str) -> dict[str, str]:
        return {key: body for key, body in await self._fetch("records", self._session, low, high)}  # noqa: C416

    async def _effects(self, query: str, *args: Any) -> list[Effect]:
        return [load_effect(fields, self._session) for (fields,) in await self._fetch(query, self._session, *args)]

    async def effect(self, effect_id: str) -> Effect | None:
        return next(iter(await self._effects("effect_by_id", effect_id)), None)

    async def effects(self) -> list[Effect]:
        return await self._effects("effects")

    async def line_of_effects(self, kind: str, target: str, limit: int) -> list[Effect]:
        return await self._effects("effects_in_line", kind, target, limit)


class Changes(NamedTuple):
    """All that a transaction writes besides its header, as plain values that a database cannot refuse."""

    rows: Mapping[str, list[Row]]
    """By table, in the order of its columns. A message's empty `content` leaves the stored one as it is."""
    cuts: list[tuple[str, str, str, int]]
    """What to remove afterwards: the name of a `cut_` query, the session, a name and a number."""


def session_row(session: str, header: Header) -> Row:
    """It cannot fail: whatever a rule puts in the header is checked there and then."""
    place = (header.incarnation, header.agent, header.owner, header.state)
    return session, header.version, header.lease_token, header.has_work, time.time(), header.dump(), *place


def changes(tx: Transaction) -> Changes:
    """Seal `tx` and encode it. An error here is its own caller's alone, so call this before it joins a group."""
    session, before, header, now = tx.session, tx.before, tx.seal(), time.time()
    rows: dict[str, list[Row]] = defaultdict(list)
    cuts: list[tuple[str, str, str, int]] = []
    settled = before.settled
    for old, new in tx.messages.values():
        content = ""
        if old is None or old.content is not new.content:
            content, blobs = dump_content(new.content)
            _hold(rows, header.incarnation, blobs, (session, new.id, None))
        settled += (is_settled := new.state in SETTLED)
        where = (new.state, lane_of(new), new.position, settled if is_settled else None)
        rows["message"].append((session, new.id, new.key, *where, now, dump_fields(new), content))
    for (log, number), entry in {(log, number): body for log, number, body in tx.entries}.items():
        body = dump_entry(entry)
        rows["entry"].append((session, log, number, now, len(body), body))
        if number % _FORGET_EVERY == 0 and (keep := KEEP.get(log)) and number > keep:
            cuts.append(("entries", session, log, number - keep))
    if _passed_a_mark(before.settled, header.settled, KEEP_SETTLED):
        cuts.append(("messages", session, "", header.settled - KEEP_SETTLED))
    if tx.extra:
        _add_extra(rows, cuts, session, header.incarnation, tx.extra, now)
        if _passed_a_mark(before.last_effect, header.last_effect, KEEP_EFFECTS):
            cuts.append(("effects", session, "", header.last_effect - KEEP_EFFECTS - header.owed))
    return Changes(rows, cuts)


def _add_extra(
    rows: dict[str, list[Row]], cuts: list[tuple[str, str, str, int]], session: str, line: str, extra: Extra, now: float
) -> None:
    for number, node in extra.nodes.items():
        node.body.encode()
        rows["node"].append((line, number, node.kind, node.body))
        _hold(rows, line, node.blobs, (None, None, number))
    for use, upto in extra.uses.items():
        rows["use"].append((*use, upto))
    for key, body in extra.records.items():
        if body is None:
            cuts.append(("record", session, key, 0))
        else:
            rows["record"].append((session, key, body))
    for effect_id, written in extra.effects.items():
        if written is None:
            cuts.append(("effect", session, effect_id, 0))
        else:
            e, fields = written
            rows["effect"].append(
                (session, e.id, e.kind, e.target, e.number, e.state, e.due, e.next_attempt, now, fields, e.stuck)
            )


def _hold(rows: dict[str, list[Row]], line: str, blobs: Mapping[str, str], holder: Row) -> None:
    for digest, data in blobs.items():
        rows["blob"].append((line, digest, data))
        rows["hold"].append((line, digest, *holder))


def _passed_a_mark(before: int, after: int, keep: int) -> bool:
    return after > keep and after // _FORGET_EVERY > before // _FORGET_EVERY
