-- What happened, in order. Rows are only ever added.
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
    id         INTEGER PRIMARY KEY,
    repository TEXT NOT NULL,
    state      TEXT NOT NULL
) STRICT;

CREATE INDEX tasks_by_repository ON tasks (repository, id);
CREATE INDEX active_tasks ON tasks (id) WHERE state IN ('queued', 'running');

-- Tests that the user accepts as failing, for as long as they fail on the base.
CREATE TABLE known_failures (
    repository TEXT NOT NULL,
    test       TEXT NOT NULL,
    PRIMARY KEY (repository, test)
) STRICT, WITHOUT ROWID;
