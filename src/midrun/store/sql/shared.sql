-- Queries that SQLite and Postgres both run.

-- name: message_by_id
SELECT fields, content FROM {schema}.messages WHERE session = $1 AND id = $2;

-- name: message_by_key
SELECT fields, content FROM {schema}.messages WHERE session = $1 AND key = $2;

-- name: messages_in_line
SELECT fields, content FROM {schema}.messages
WHERE session = $1 AND state = $2 AND lane = $3 AND settled IS NULL
ORDER BY position LIMIT $4;

-- name: entries
SELECT number, body FROM {schema}.entries WHERE session = $1 AND log = $2 AND number > $3 ORDER BY number LIMIT $4;

-- name: sessions
SELECT id, updated, header FROM {schema}.sessions ORDER BY updated DESC LIMIT $1;

-- name: depth
SELECT count(*) FROM {schema}.messages WHERE settled IS NULL AND state <> 'claimed';

-- name: delete_session
DELETE FROM {schema}.sessions WHERE id = $1 AND version = $2 RETURNING id;

-- name: prune_messages
DELETE FROM {schema}.messages WHERE settled IS NOT NULL AND updated < $1;

-- name: prune_entries
DELETE FROM {schema}.entries WHERE log <> 'history' AND updated < $1;

