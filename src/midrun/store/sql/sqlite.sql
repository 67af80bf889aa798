-- name: header
SELECT header FROM sessions WHERE id = $1;

-- name: with_work
SELECT id, owner FROM sessions WHERE has_work ORDER BY updated;

-- name: put_sessions
INSERT INTO sessions VALUES {rows}
ON CONFLICT (id) DO UPDATE
SET version = excluded.version, owner = excluded.owner, has_work = excluded.has_work,
    updated = excluded.updated, header = excluded.header;

-- name: put_messages
INSERT INTO messages VALUES {rows}
ON CONFLICT (session, id) DO UPDATE
SET state = excluded.state, lane = excluded.lane, position = excluded.position, settled = excluded.settled,
    updated = excluded.updated, fields = excluded.fields, content = coalesce(nullif(excluded.content, ''), content);

-- name: put_entries
INSERT INTO entries VALUES {rows}
ON CONFLICT (session, log, number) DO UPDATE SET updated = excluded.updated, body = excluded.body;

-- name: put_cuts
DELETE FROM entries WHERE session = $1 AND log = $2 AND number BETWEEN $3 AND $4;

-- name: forget_settled
DELETE FROM messages WHERE session = $1 AND settled <= $2;
