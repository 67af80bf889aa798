-- name: headers
SELECT id, header_json, coalesce(lease_ends > clock_timestamp(), false) FROM midrun.session WHERE id = ANY($1::text[]);

-- name: commit
-- Applies each transaction whose session still has the header that it began with, and returns those sessions.
-- It is one statement, so no client ever holds a lock: a frozen worker blocks no one.
WITH given AS (
    SELECT *, clock_timestamp() + make_interval(secs => $2) AS ends
    FROM unnest(
        $4::text[], $5::bigint[], $6::text[], $7::boolean[], $8::float8[], $9::text[], $10::text[], $11::text[],
        $12::text[], $13::text[], $14::text[]
    ) AS given (id, version, owner, has_work, updated, header_json, line, agent, belongs_to, state, began_with)
    WHERE midrun.writes_format(3)
), committed AS (
    INSERT INTO midrun.session AS stored
    SELECT id, version, owner, has_work, updated, header_json, CASE WHEN owner IS NOT NULL THEN ends END,
        line, agent, belongs_to, state
    FROM given
    -- A session that was deleted meanwhile must not come back. A version alone proves too little: a new session, or one
    -- restored from a backup, may have reached the same one.
    WHERE version = 1 OR (SELECT s.header_json = began_with FROM midrun.session s WHERE s.id = given.id FOR KEY SHARE)
    ORDER BY id COLLATE "C"
    ON CONFLICT (id) DO UPDATE
    SET version = excluded.version, owner = excluded.owner, has_work = excluded.has_work, updated = excluded.updated,
        header_json = excluded.header_json, agent = excluded.agent, belongs_to = excluded.belongs_to, state = excluded.state,
        lease_ends = CASE WHEN excluded.owner = stored.owner THEN stored.lease_ends ELSE excluded.lease_ends END
    WHERE stored.version = excluded.version - 1
    RETURNING id, has_work AND owner IS NULL AS unattended
){puts}
SELECT ids, pg_notify('midrun', $1 || hint), midrun.cut(ids, $3::jsonb) FROM (
    SELECT array_agg(id) AS ids, string_agg(CASE WHEN unattended THEN ' *' ELSE ' ' END || id, '') AS hint FROM committed
) AS all_of_them
-- Counting makes the rows go in before any are cut.
WHERE ids IS NOT NULL AND 0{counts} >= 0;

-- name: put
-- One of these joins `commit` for each table that has rows. The first array says whose each row is.
, put_{table} AS (
    INSERT INTO midrun.{table} AS stored SELECT {columns} FROM unnest({arrays}) AS given ({names})
    WHERE c0 IN (SELECT id FROM committed)
    {conflict}
    RETURNING 1
)

-- name: renew
-- Rows are locked in the order that a commit locks them.
UPDATE midrun.session SET lease_ends = clock_timestamp() + make_interval(secs => $3)
WHERE midrun.writes_format(3) AND id IN (
    SELECT id FROM midrun.session WHERE id = ANY($1::text[]) AND owner = ANY($2::text[])
    ORDER BY id FOR NO KEY UPDATE
);

-- name: changed
SELECT known.id, s.header_json FROM unnest($1::text[], $2::text[], $3::bigint[]) AS known (id, line, version)
LEFT JOIN midrun.session s ON s.id = known.id
WHERE s.version > known.version OR coalesce(s.line, '') <> known.line;

-- name: sessions
-- With clock_timestamp(), which is volatile, the subquery would be run whole before the limit.
SELECT id, updated, header_json, condition FROM (
    SELECT id, updated, header_json,
        CASE WHEN state = 'running' AND NOT coalesce(lease_ends > statement_timestamp(), false) THEN 'queued' ELSE state END AS condition
    FROM midrun.session WHERE state <> 'empty' AND id LIKE $3 AND (updated, id) < ($4, $5) AND {among}
) AS listed
WHERE $2::text IS NULL OR $2 = condition OR ($2 = 'stuck' AND id IN (SELECT session FROM midrun.effect WHERE stuck))
ORDER BY updated DESC, id DESC LIMIT $1;

-- name: census
SELECT CASE WHEN state = 'running' AND NOT coalesce(lease_ends > clock_timestamp(), false) THEN 'queued' ELSE state END AS condition,
    count(*)
FROM midrun.session WHERE state IN ('queued', 'running') GROUP BY condition
UNION ALL SELECT name, sum(number)::bigint FROM midrun.session_count, LATERAL (
    VALUES ('all', total), ('parked', parked), ('paused', paused), ('failed', failed), ('held', held)
) AS counts (name, number) GROUP BY name
UNION ALL SELECT 'stuck', count(DISTINCT session) FROM midrun.effect WHERE stuck;

-- name: look
(
    SELECT id, NULL, belongs_to, updated FROM midrun.session
    WHERE has_work AND (owner IS NULL OR lease_ends <= clock_timestamp()) AND (agent IS NULL OR agent = $1)
    ORDER BY row_number() OVER (PARTITION BY belongs_to, CASE WHEN belongs_to IS NULL THEN id END ORDER BY updated), updated
    LIMIT $2
) UNION ALL (
    SELECT * FROM midrun.first_effect WHERE kind = ANY($3::text[]) AND next_attempt <= $4 ORDER BY next_attempt LIMIT $5
);

-- name: delete_session
SELECT midrun.delete_session($1), pg_notify('midrun', '- ' || $1) WHERE midrun.writes_format(3);

-- name: has_schema
SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'midrun' AND tablename = 'migrations');

-- name: format
SELECT max(number) FROM midrun.migrations;

-- name: lock_migrations
SELECT pg_advisory_xact_lock(hashtext('midrun.migrations'));

-- name: record_migration
INSERT INTO midrun.migrations (number) VALUES ($1);
