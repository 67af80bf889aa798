"""The rules that share one SQLite transaction. Their rows go in together: each statement costs a thread switch."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from midrun.model.header import Header
from midrun.model.message import QueuedMessage
from midrun.store.base import Rule, run_now
from midrun.store.rows import RowTransaction, queries, session_row

T = TypeVar("T")

_QUERIES = {name: sql.replace("$", "?") for name, sql in queries("sqlite", "main").items()}
_ROWS_A_STATEMENT = 64


class Group:
    def __init__(self, db: sqlite3.Connection, alive: Callable[[str | None], bool]) -> None:
        self.alive = alive
        self.moved: dict[str, list[QueuedMessage]] = {}
        """The messages that changed state, for each session that was written."""
        self._db = db
        self._headers: dict[str, Header] = {}
        self._unwritten: set[str] = set()
        self._rows: dict[str, list[tuple[Any, ...]]] = {"put_messages": [], "put_entries": []}

    def header(self, session: str) -> Header:
        if session not in self._headers:
            row = self._db.execute(_QUERIES["header"], (session,)).fetchone()
            self._headers[session] = Header.load(row and row[0])
        return self._headers[session]

    def run(self, session: str, rule: Rule[T], args: tuple[Any, ...]) -> T:
        tx = _Transaction(self, session)
        result = run_now(rule(tx, *args))
        if tx.dirty:
            changes = tx.changes()
            self._headers[session] = tx.header
            self._unwritten.add(session)
            self._rows["put_messages"] += changes.messages
            self._rows["put_entries"] += changes.entries
            self.moved.setdefault(session, []).extend(tx.moved)
            for cut in changes.cuts:
                self._execute("put_cuts", (session, *cut))
            if changes.forget_settled is not None:
                self._execute("forget_settled", (session, changes.forget_settled))
        return result

    def query(self, name: str, args: Sequence[Any]) -> list[Any]:
        found = self._execute(name, args)
        if name == "delete_session" and found:
            self._headers.pop(args[0], None)
        return found

    def _execute(self, name: str, args: Sequence[Any]) -> list[Any]:
        self.flush()
        return self._db.execute(_QUERIES[name], args).fetchall()

    def flush(self) -> None:
        if not self._unwritten:
            return
        self._insert("put_sessions", [session_row(session, self._headers[session]) for session in self._unwritten])
        self._unwritten.clear()
        for name, rows in self._rows.items():
            self._insert(name, rows)
            rows.clear()

    def _insert(self, name: str, rows: list[tuple[Any, ...]]) -> None:
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            blanks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._db.execute(_QUERIES[name].replace("{rows}", blanks), [value for row in some for value in row])


class _Transaction(RowTransaction):
    def __init__(self, group: Group, session: str) -> None:
        super().__init__(session, group.header(session).copy())
        self._group = group

    async def fetch(self, query: str, *args: Any) -> Sequence[Sequence[Any]]:
        return self._group.query(query, (self.session, *args))

    def leased(self) -> bool:
        return self._group.alive(self.header.owner)
