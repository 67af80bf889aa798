-- name: headers
SELECT id, header, coalesce(lease_ends > clock_timestamp(), false), updated
FROM midrun.sessions WHERE id = ANY($1::text[]);

-- name: commit
-- Applies each transaction whose session is still at the version it read, and returns those sessions.
-- It is one statement, so no client ever holds a lock: a frozen worker blocks no one.
WITH given AS (
    SELECT *, clock_timestamp() + make_interval(secs => $2) AS ends
    FROM unnest($3::text[], $4::bigint[], $5::text[], $6::boolean[], $7::float8[], $8::text[], $9::float8[])
        AS given (id, version, owner, has_work, updated, header, was_updated)
), committed AS (
    INSERT INTO midrun.sessions AS old
    SELECT id, version, owner, has_work, updated, header, CASE WHEN owner IS NOT NULL THEN ends END
    FROM given
    -- A session that was deleted meanwhile must not come back, nor overwrite a new one that has reached its version.
    WHERE version = 1 OR (SELECT s.updated = was_updated FROM midrun.sessions s WHERE s.id = given.id FOR KEY SHARE)
    ORDER BY id COLLATE "C"
    ON CONFLICT (id) DO UPDATE
    SET version = excluded.version, owner = excluded.owner, has_work = excluded.has_work,
        updated = excluded.updated, header = excluded.header,
        lease_ends = CASE WHEN excluded.owner = old.owner THEN old.lease_ends ELSE excluded.lease_ends END
    WHERE old.version = excluded.version - 1
    RETURNING id, has_work AND owner IS NULL AS unattended
), messages AS (
    INSERT INTO midrun.messages AS old
    SELECT * FROM unnest(
        $10::text[], $11::text[], $12::text[], $13::text[], $14::text[], $15::bigint[], $16::bigint[], $17::float8[],
        $18::text[], $19::text[]
    ) AS m (session) WHERE session IN (SELECT id FROM committed)
    ON CONFLICT (session, id) DO UPDATE
    SET state = excluded.state, lane = excluded.lane, position = excluded.position, settled = excluded.settled,
        updated = excluded.updated, fields = excluded.fields,
        content = CASE WHEN excluded.content = '' THEN old.content ELSE excluded.content END
    RETURNING 1
), entries AS (
    INSERT INTO midrun.entries
    SELECT * FROM unnest($20::text[], $21::text[], $22::bigint[], $23::float8[], $24::text[]) AS e (session)
    WHERE session IN (SELECT id FROM committed)
    ON CONFLICT (session, log, number) DO UPDATE SET updated = excluded.updated, body = excluded.body
    RETURNING 1
)
SELECT ids, pg_notify('midrun', $1 || hint), midrun.forget(ids, $25::jsonb) FROM (
    SELECT array_agg(id) AS ids, string_agg(CASE WHEN unattended THEN ' !' ELSE ' ' END || id, '') AS hint FROM committed
) AS all_of_them
-- Counting makes the rows go in before any are forgotten.
WHERE ids IS NOT NULL AND (SELECT count(*) FROM messages) + (SELECT count(*) FROM entries) >= 0;

-- name: renew
-- Rows are locked in the order that a commit locks them.
UPDATE midrun.sessions SET lease_ends = clock_timestamp() + make_interval(secs => $3)
WHERE id IN (
    SELECT id FROM midrun.sessions WHERE id = ANY($1::text[]) AND owner = ANY($2::text[])
    ORDER BY id FOR NO KEY UPDATE
);

-- name: changed
SELECT s.id, s.header FROM unnest($1::text[], $2::bigint[]) AS known (id, version)
JOIN midrun.sessions s ON s.id = known.id AND s.version > known.version;

-- name: unattended
SELECT id FROM midrun.sessions WHERE has_work AND (owner IS NULL OR lease_ends <= clock_timestamp())
ORDER BY updated LIMIT $1;

-- name: has_schema
SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'midrun' AND tablename = 'migrations');

-- name: format
SELECT max(number) FROM midrun.migrations;

-- name: lock_migrations
SELECT pg_advisory_xact_lock(hashtext('midrun.migrations'));

-- name: record_migration
INSERT INTO midrun.migrations (number) VALUES ($1);
