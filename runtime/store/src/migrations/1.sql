-- What happened, in order. Rows are never changed.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    task    INTEGER NOT NULL REFERENCES tasks (id),
    at      TEXT    NOT NULL,
    version INTEGER NOT NULL,
    event   TEXT    NOT NULL
) STRICT;

CREATE INDEX events_by_task ON events (task, seq);

-- An index over the events, written with them, so that no query replays more than it returns.
CREATE TABLE tasks (
    -- No number is used again, even after its task has been collected.
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    repository TEXT    NOT NULL,
    run        INTEGER NOT NULL,
    state      TEXT    NOT NULL,
    -- In seconds since the Unix epoch.
    ended      INTEGER,
    -- The caller's settings, without any secret, for as long as a later supervisor may need them.
    shell      TEXT
) STRICT;
CREATE INDEX tasks_by_repository ON tasks (repository, id);
CREATE INDEX active_tasks ON tasks (id) WHERE state IN ('queued', 'running');
CREATE INDEX resumable_tasks ON tasks (id) WHERE shell IS NOT NULL;

-- What models have cost. It outlives the tasks.
CREATE TABLE spend (
    -- In days since the Unix epoch.
    day         INTEGER NOT NULL,
    repository  TEXT    NOT NULL,
    role        TEXT    NOT NULL,
    model       TEXT    NOT NULL,
    tokens      INTEGER NOT NULL,
    nanodollars INTEGER NOT NULL,
    estimated   INTEGER NOT NULL,
    reported    INTEGER NOT NULL,
    PRIMARY KEY (day, repository, role, model)
) STRICT, WITHOUT ROWID;

-- Tests that the user accepts as failing, for as long as they fail on the base.
CREATE TABLE known_failures (
    repository TEXT NOT NULL,
    test       TEXT NOT NULL,
    PRIMARY KEY (repository, test)
) STRICT, WITHOUT ROWID;
