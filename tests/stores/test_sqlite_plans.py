"""No query reads a whole table that grows with the number of sessions."""

import re
import sqlite3
from contextlib import closing

from midrun.kernel.store.rows import migrations, queries


def test_no_query_scans_a_table_that_grows():
    scans = {}
    with closing(sqlite3.connect(":memory:")) as db:
        db.create_function("alive", 1, bool)
        for _, script in migrations("sqlite", 0):
            db.executescript(script)
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        partial = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE sql LIKE '%INDEX%WHERE%'")}
        for name, sql in queries("sqlite", "main").items():
            if name.startswith(("conflict_", "among_")) or "{" in sql:  # These are parts of other queries.
                continue
            blanks = [None] * max(map(int, re.findall(r"\$(\d+)", sql)), default=0)
            for *_, step in db.execute("EXPLAIN QUERY PLAN " + sql.replace("$", "?"), blanks):
                words = step.replace("main.", "").replace(" TABLE", "").split()
                if words[0] == "SCAN" and words[1] in tables and words[-1] not in partial:
                    scans[name] = words[1]
    assert scans == {"census": "session_count"}
