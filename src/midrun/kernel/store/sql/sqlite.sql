-- name: header
SELECT header_json FROM session WHERE id = $1;

-- name: sessions
SELECT id, updated, header_json, condition FROM (
    SELECT id, updated, header_json, CASE WHEN state = 'running' AND NOT alive(owner) THEN 'queued' ELSE state END AS condition
    FROM session WHERE state <> 'empty' AND id GLOB $3 AND (updated, id) < ($4, $5) AND {among}
) AS listed
WHERE $2 IS NULL OR $2 = condition OR ($2 = 'stuck' AND id IN (SELECT session FROM effect WHERE stuck))
ORDER BY updated DESC, id DESC LIMIT $1;

-- name: census
-- SQLite uses a partial index only where its condition is spelled out.
SELECT CASE WHEN state = 'running' AND NOT alive(owner) THEN 'queued' ELSE state END AS condition, count(*)
FROM session WHERE state NOT IN ('idle', 'empty') AND state IN ('queued', 'running') GROUP BY condition
UNION ALL SELECT state, number FROM session_count WHERE state IN ('parked', 'paused', 'failed', 'held')
UNION ALL SELECT 'all', coalesce(sum(number), 0) FROM session_count WHERE state <> 'empty'
UNION ALL SELECT 'stuck', count(DISTINCT session) FROM effect WHERE stuck;

-- name: with_work
-- The + keeps SQLite from reading every session, in the order of their index by time.
SELECT id, belongs_to, owner FROM session WHERE has_work AND (agent IS NULL OR agent = $1) ORDER BY +updated;

-- name: due
SELECT session, kind, target, next_attempt FROM first_effect
WHERE next_attempt <= $2 AND kind IN (SELECT value FROM json_each($1)) ORDER BY next_attempt LIMIT $3;

-- name: conflict_session
ON CONFLICT (id) DO UPDATE
SET version = excluded.version, owner = excluded.owner, has_work = excluded.has_work, updated = excluded.updated,
    header_json = excluded.header_json, agent = excluded.agent, belongs_to = excluded.belongs_to, state = excluded.state

-- name: cut_entries
DELETE FROM entry WHERE session = $1 AND log = $2 AND number <= $3;

-- name: cut_messages
DELETE FROM message WHERE session = $1 AND settled <= $3;

-- name: cut_effects
DELETE FROM effect WHERE session = $1 AND state <> 'pending' AND number <= $3;

-- name: cut_effect
DELETE FROM effect WHERE session = $1 AND id = $2 AND $3 = 0;

-- name: cut_record
DELETE FROM record WHERE session = $1 AND key = $2 AND $3 = 0;

-- name: holder
SELECT owner, line FROM session WHERE id = $1;

-- name: delete_session
DELETE FROM session WHERE id = $1;

-- name: used_lines
SELECT line FROM use WHERE reader = $1;

-- name: delete_uses
DELETE FROM use WHERE reader = $1;

-- name: free_line
DELETE FROM node WHERE line = $1 AND NOT EXISTS (SELECT 1 FROM session WHERE line = $1)
AND number > (SELECT coalesce(max(upto), 0) FROM use WHERE line = $1);
