-- Replacing this function discards the plans that call it, and so stops the workers of format 2.
LOCK TABLE midrun.session;
CREATE OR REPLACE FUNCTION midrun.writes_format(number integer) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF number <> 3 THEN RAISE 'the database has format 3, and this midrun writes format %', number; END IF;
    RETURN true;
END $$;

-- A session may have any log. Headers are upgraded as they are read, by data/header_formats.py.
ALTER TABLE midrun.entry DROP CONSTRAINT entry_log_check;

-- A message may be a note. Every stored row fits, so none need be read.
ALTER TABLE midrun.message DROP CONSTRAINT messages_lane_check,
    ADD CONSTRAINT message_lane_check CHECK (lane IN ('steering', 'follow_up', 'note', 'subagent')) NOT VALID;

-- Listing, counting and cleaning up must not read the sessions that are at rest.
CREATE INDEX session_by_time ON midrun.session (updated, id);
CREATE INDEX session_not_idle ON midrun.session (state) WHERE state NOT IN ('idle', 'empty');
CREATE INDEX session_by_owner ON midrun.session (belongs_to) WHERE belongs_to IS NOT NULL;
CREATE INDEX message_by_age ON midrun.message (updated) WHERE settled IS NOT NULL;
CREATE INDEX entry_by_age ON midrun.entry (updated) WHERE log IN ('events', 'turns');
CREATE INDEX effect_by_age ON midrun.effect (updated) WHERE state <> 'pending';

-- A count is the sum of its column. A transaction locks one row, as its last act, so it makes no one wait long.
-- A turn that just runs and ends changes none: the sessions at work are few, and are counted when asked for.
CREATE TABLE midrun.session_count (
    shard integer PRIMARY KEY,
    total bigint NOT NULL, parked bigint NOT NULL, paused bigint NOT NULL, failed bigint NOT NULL, held bigint NOT NULL
);
INSERT INTO midrun.session_count
SELECT 0, count(*), count(*) FILTER (WHERE state = 'parked'), count(*) FILTER (WHERE state = 'paused'),
    count(*) FILTER (WHERE state = 'failed'), count(*) FILTER (WHERE state = 'held')
FROM midrun.session WHERE state <> 'empty';
CREATE FUNCTION midrun.count_session() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    was text := coalesce(old.state, 'empty');
    became text := coalesce(new.state, 'empty');
BEGIN
    INSERT INTO midrun.session_count AS stored VALUES (
        pg_backend_pid() % 64, (became <> 'empty')::int - (was <> 'empty')::int,
        (became = 'parked')::int - (was = 'parked')::int, (became = 'paused')::int - (was = 'paused')::int,
        (became = 'failed')::int - (was = 'failed')::int, (became = 'held')::int - (was = 'held')::int
    ) ON CONFLICT (shard) DO UPDATE
    SET total = stored.total + excluded.total,
        parked = stored.parked + excluded.parked, paused = stored.paused + excluded.paused,
        failed = stored.failed + excluded.failed, held = stored.held + excluded.held;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER session_added_or_removed AFTER INSERT OR DELETE ON midrun.session
INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION midrun.count_session();
CREATE CONSTRAINT TRIGGER session_changed AFTER UPDATE ON midrun.session INITIALLY DEFERRED FOR EACH ROW
WHEN (old.state <> new.state AND NOT ARRAY[old.state, new.state] <@ ARRAY['idle', 'queued', 'running'])
EXECUTE FUNCTION midrun.count_session();

-- A reader of format 2 would call a new header damaged. With no column of that name, it reports the store instead.
ALTER TABLE midrun.session RENAME COLUMN header TO header_json;
