-- name: headers
SELECT id, header, coalesce(lease_ends > clock_timestamp(), false) FROM midrun.sessions WHERE id = ANY($1::text[]);

-- name: commit
SELECT midrun.commit($1::jsonb, $2, $3);

-- name: renew
-- Rows are locked in the order that midrun.commit locks them.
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
