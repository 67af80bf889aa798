-- A session may have any log. Headers are upgraded as they are read, by data/header_formats.py.
ALTER TABLE entry RENAME TO entry_of_format_2;
CREATE TABLE entry (
    session TEXT NOT NULL REFERENCES session ON DELETE CASCADE,
    log     TEXT NOT NULL,
    number  INTEGER NOT NULL,
    updated REAL NOT NULL,
    size    INTEGER NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (session, log, number)
);
INSERT INTO entry SELECT * FROM entry_of_format_2;
DROP TABLE entry_of_format_2;

-- A message may be a note.
CREATE TABLE message_of_format_3 (
    session  TEXT NOT NULL REFERENCES session ON DELETE CASCADE,
    id       TEXT NOT NULL,
    key      TEXT,
    state    TEXT NOT NULL CHECK (state IN ('queued', 'held', 'claimed', 'delivered', 'withdrawn')),
    lane     TEXT NOT NULL CHECK (lane IN ('steering', 'follow_up', 'note', 'subagent')),
    position INTEGER NOT NULL,
    settled  INTEGER CHECK ((settled IS NOT NULL) = (state IN ('delivered', 'withdrawn'))),
    updated  REAL NOT NULL,
    fields   TEXT NOT NULL,
    content  TEXT NOT NULL,
    PRIMARY KEY (session, id)
);
INSERT INTO message_of_format_3 SELECT * FROM message;
DROP TABLE message;
ALTER TABLE message_of_format_3 RENAME TO message;
CREATE UNIQUE INDEX messages_by_key ON message (session, key) WHERE key IS NOT NULL;
CREATE INDEX messages_in_line ON message (session, state, lane, position) WHERE settled IS NULL;
CREATE INDEX messages_settled ON message (session, settled) WHERE settled IS NOT NULL;

-- Listing, counting and cleaning up must not read the sessions that are at rest.
CREATE INDEX session_by_time ON session (updated, id);
CREATE INDEX session_not_idle ON session (state) WHERE state NOT IN ('idle', 'empty');
CREATE INDEX session_by_owner ON session (belongs_to) WHERE belongs_to IS NOT NULL;
CREATE INDEX message_by_age ON message (updated) WHERE settled IS NOT NULL;
CREATE INDEX entry_by_age ON entry (updated) WHERE log IN ('events', 'turns');
CREATE INDEX effect_by_age ON effect (updated) WHERE state <> 'pending';

CREATE TABLE session_count (state TEXT PRIMARY KEY, number INTEGER NOT NULL);
INSERT INTO session_count SELECT state, count(*) FROM session GROUP BY state;
CREATE TRIGGER session_added AFTER INSERT ON session BEGIN
    INSERT INTO session_count VALUES (new.state, 1) ON CONFLICT (state) DO UPDATE SET number = number + 1;
END;
CREATE TRIGGER session_changed AFTER UPDATE ON session WHEN old.state <> new.state BEGIN
    INSERT INTO session_count VALUES (old.state, -1), (new.state, 1)
    ON CONFLICT (state) DO UPDATE SET number = number + excluded.number;
END;
CREATE TRIGGER session_removed AFTER DELETE ON session BEGIN
    UPDATE session_count SET number = number - 1 WHERE state = old.state;
END;

-- A reader of format 2 would call a new header damaged. With no column of that name, it reports the store instead.
ALTER TABLE session RENAME COLUMN header TO header_json;
