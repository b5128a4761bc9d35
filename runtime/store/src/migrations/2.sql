-- The dashboard sorts a whole board into its columns from this index alone.
ALTER TABLE tasks ADD COLUMN stage TEXT NOT NULL DEFAULT '';
UPDATE tasks SET stage = card ->> 'stage';
DROP INDEX tasks_by_state;
CREATE INDEX tasks_by_state ON tasks (state, repository, id, priority, stage) WHERE NOT is_deleted;
CREATE INDEX deleted_tasks ON tasks (id) WHERE is_deleted;

-- What a token opens. Sign-in links and browsers' sessions expire, in seconds since the Unix epoch.
ALTER TABLE tokens ADD COLUMN rights TEXT NOT NULL DEFAULT 'operator';
ALTER TABLE tokens ADD COLUMN expires INTEGER;
UPDATE tokens SET rights = 'agent' WHERE checkout IS NOT NULL;

-- Each test's result in an attempt's checks, as a JSON object. It is too large for an event.
CREATE TABLE test_results (
    task    INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    results TEXT    NOT NULL,
    PRIMARY KEY (task, attempt)
) STRICT;
