DO $$ BEGIN
    -- CREATE SCHEMA IF NOT EXISTS would need the right to create one even if it exists.
    IF to_regnamespace('midrun') IS NULL THEN CREATE SCHEMA midrun; END IF;
END $$;

CREATE TABLE midrun.migrations (number integer PRIMARY KEY);

-- JSON is kept as text, because jsonb refuses \u0000.
CREATE TABLE midrun.sessions (
    id         text COLLATE "C" PRIMARY KEY,
    version    bigint NOT NULL,
    owner      text,
    lease_ends timestamptz CHECK ((lease_ends IS NULL) = (owner IS NULL)),
    has_work   boolean NOT NULL,
    depth      integer NOT NULL CHECK (depth >= 0),
    updated    double precision NOT NULL,
    header     text NOT NULL
);
CREATE INDEX sessions_with_work ON midrun.sessions (id) WHERE has_work;
CREATE INDEX sessions_with_depth ON midrun.sessions (depth) WHERE depth > 0;

CREATE TABLE midrun.messages (
    session  text COLLATE "C" NOT NULL REFERENCES midrun.sessions ON DELETE CASCADE,
    id       text COLLATE "C" NOT NULL,
    key      text COLLATE "C",
    state    text NOT NULL CHECK (state IN ('queued', 'held', 'claimed', 'delivered', 'withdrawn')),
    lane     text NOT NULL CHECK (lane IN ('steering', 'follow_up', 'subagent')),
    position bigint NOT NULL,
    settled  bigint CHECK ((settled IS NOT NULL) = (state IN ('delivered', 'withdrawn'))),
    updated  double precision NOT NULL,
    fields   text NOT NULL,
    content  text NOT NULL,
    PRIMARY KEY (session, id)
);
CREATE UNIQUE INDEX messages_by_key ON midrun.messages (session, key) WHERE key IS NOT NULL;
CREATE INDEX messages_in_line ON midrun.messages (session, state, lane, position) WHERE settled IS NULL;
CREATE INDEX messages_settled ON midrun.messages (session, settled) WHERE settled IS NOT NULL;

CREATE TABLE midrun.entries (
    session text COLLATE "C" NOT NULL REFERENCES midrun.sessions ON DELETE CASCADE,
    log     text COLLATE "C" NOT NULL CHECK (log IN ('events', 'history', 'turns')),
    number  bigint NOT NULL,
    updated double precision NOT NULL,
    body    text NOT NULL,
    PRIMARY KEY (session, log, number)
);

-- Apply each transaction whose session is still at the version it read, and return those sessions.
-- It is one statement, so no client ever holds a lock: a frozen worker blocks no one.
CREATE FUNCTION midrun.commit(transactions jsonb, sender text, lease double precision) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    t record;
    ends constant timestamptz := clock_timestamp() + make_interval(secs => lease);
    committed text[] := '{}';
BEGIN
    FOR t IN
        SELECT * FROM jsonb_to_recordset(transactions) AS x (
            session text COLLATE "C", version bigint, header text, owner text, has_work boolean, depth integer,
            at double precision, messages jsonb, entries jsonb, cuts jsonb, forget_settled bigint
        ) ORDER BY session
    LOOP
        IF t.version = 1 THEN
            INSERT INTO midrun.sessions
            VALUES (t.session, 1, t.owner, CASE WHEN t.owner IS NOT NULL THEN ends END, t.has_work, t.depth, t.at, t.header)
            ON CONFLICT DO NOTHING;
        ELSE
            UPDATE midrun.sessions
            SET version = t.version, owner = t.owner, has_work = t.has_work, depth = t.depth, updated = t.at,
                header = t.header,
                lease_ends = CASE WHEN t.owner IS NULL THEN NULL WHEN t.owner = owner THEN lease_ends ELSE ends END
            WHERE id = t.session AND version = t.version - 1;
        END IF;
        CONTINUE WHEN NOT FOUND;

        IF t.messages <> '[]' THEN
            INSERT INTO midrun.messages AS old
            SELECT t.session, m.id, m.key, m.state, m.lane, m.position, m.settled, t.at, m.fields, coalesce(m.content, '')
            FROM jsonb_to_recordset(t.messages) AS m (
                id text, key text, state text, lane text, position bigint, settled bigint, fields text, content text
            )
            ON CONFLICT (session, id) DO UPDATE
            SET state = excluded.state, lane = excluded.lane, position = excluded.position, settled = excluded.settled,
                updated = excluded.updated, fields = excluded.fields,
                content = CASE WHEN excluded.content = '' THEN old.content ELSE excluded.content END;
        END IF;
        FOR i IN 0 .. jsonb_array_length(t.cuts) - 1 LOOP
            DELETE FROM midrun.entries
            WHERE session = t.session AND log = t.cuts -> i ->> 'log'
              AND number BETWEEN (t.cuts -> i ->> 'low')::bigint AND (t.cuts -> i ->> 'high')::bigint;
        END LOOP;
        IF t.entries <> '[]' THEN
            INSERT INTO midrun.entries
            SELECT t.session, e.log, e.number, t.at, e.body
            FROM jsonb_to_recordset(t.entries) AS e (log text, number bigint, body text)
            ON CONFLICT (session, log, number) DO UPDATE SET updated = excluded.updated, body = excluded.body;
        END IF;
        IF t.forget_settled IS NOT NULL THEN
            DELETE FROM midrun.messages WHERE session = t.session AND settled <= t.forget_settled;
        END IF;

        committed := committed || t.session;
        PERFORM pg_notify('midrun', concat_ws(' ', sender, t.session, t.has_work AND t.owner IS NULL));
    END LOOP;
    RETURN committed;
END $$;
