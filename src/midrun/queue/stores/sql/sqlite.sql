-- name: header
SELECT header FROM sessions WHERE id = $1;

-- name: with_work
SELECT id, owner FROM sessions WHERE has_work ORDER BY updated;

-- name: put_session
INSERT INTO sessions (id, version, header, owner, has_work, depth, updated)
VALUES (:session, :version, :header, :owner, :has_work, :depth, :at)
ON CONFLICT (id) DO UPDATE
SET version = :version, header = :header, owner = :owner, has_work = :has_work, depth = :depth, updated = :at;

-- name: put_messages
INSERT INTO messages (session, id, key, state, lane, position, settled, updated, fields, content)
VALUES (:session, :id, :key, :state, :lane, :position, :settled, :at, :fields, coalesce(:content, ''))
ON CONFLICT (session, id) DO UPDATE
SET state = :state, lane = :lane, position = :position, settled = :settled, updated = :at, fields = :fields,
    content = coalesce(:content, content);

-- name: put_cuts
DELETE FROM entries WHERE session = :session AND log = :log AND number BETWEEN :low AND :high;

-- name: put_entries
INSERT INTO entries (session, log, number, updated, body) VALUES (:session, :log, :number, :at, :body)
ON CONFLICT (session, log, number) DO UPDATE SET updated = :at, body = :body;

-- name: forget_settled
DELETE FROM messages WHERE session = :session AND settled <= :forget_settled;
