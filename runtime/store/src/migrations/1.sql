-- What happened, in order. Rows are never changed.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    task    INTEGER NOT NULL REFERENCES tasks (id),
    at      TEXT    NOT NULL,
    version INTEGER NOT NULL,
    event   TEXT    NOT NULL
) STRICT;

CREATE INDEX events_by_task ON events (task, seq);

-- Each task's card, with the columns that queries need. It is written with the task's events.
CREATE TABLE tasks (
    -- No number is used again, even after its task has been collected.
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    repository TEXT    NOT NULL,
    state      TEXT    NOT NULL,
    priority   INTEGER NOT NULL,
    parent     INTEGER,
    owner      TEXT,
    is_ready   INTEGER NOT NULL,
    is_deleted INTEGER NOT NULL,
    card       TEXT    NOT NULL
) STRICT;
CREATE INDEX tasks_by_repository ON tasks (repository, id) WHERE NOT is_deleted;
CREATE INDEX tasks_by_state ON tasks (state, repository, id) WHERE NOT is_deleted;
CREATE INDEX tasks_by_owner ON tasks (owner, state) WHERE owner IS NOT NULL;
CREATE INDEX ready_tasks ON tasks (repository, priority DESC, id) WHERE is_ready;
CREATE INDEX subtasks ON tasks (parent) WHERE parent IS NOT NULL;

-- The keys of cards that are gone for good, so that no file brings one back.
CREATE TABLE purged (key TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- It keeps those that are deleted, which a card does not show.
CREATE TABLE prerequisites (
    task         INTEGER NOT NULL,
    prerequisite INTEGER NOT NULL,
    PRIMARY KEY (task, prerequisite)
) STRICT, WITHOUT ROWID;
CREATE INDEX dependents ON prerequisites (prerequisite);

-- By the task's id. It is brought up to date in batches and before a search, not with each write.
CREATE VIRTUAL TABLE search USING fts5 (
    words, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TABLE unsearched (task INTEGER PRIMARY KEY) STRICT;

-- The tasks that the supervisor has or has had.
CREATE TABLE supervised (
    id    INTEGER PRIMARY KEY,
    run   INTEGER NOT NULL,
    phase TEXT    NOT NULL,
    -- In seconds since the Unix epoch.
    ended INTEGER,
    -- The caller's settings, without any secret, for as long as a later supervisor may need them.
    shell TEXT
) STRICT;
CREATE INDEX runs ON supervised (run);
CREATE INDEX done ON supervised (ended) WHERE phase = 'done';
CREATE INDEX unended ON supervised (phase) WHERE ended IS NULL;

-- Changes to cards, and messages, which have a recipient. The newest row is never deleted, so no
-- number comes twice.
CREATE TABLE journal (
    seq        INTEGER PRIMARY KEY,
    -- In milliseconds since the Unix epoch.
    at         INTEGER NOT NULL,
    repository TEXT    NOT NULL,
    task       INTEGER,
    sender     TEXT    NOT NULL,
    kind       TEXT    NOT NULL,
    body       TEXT    NOT NULL,
    recipient  TEXT,
    reply_to   INTEGER,
    run        INTEGER
) STRICT;
CREATE INDEX journal_by_task ON journal (task) WHERE task IS NOT NULL;
CREATE INDEX messages ON journal (repository) WHERE recipient IS NOT NULL;

-- The messages that were put to the human.
CREATE TABLE questions (
    seq        INTEGER PRIMARY KEY REFERENCES journal (seq) ON DELETE CASCADE,
    capability TEXT,
    value      TEXT NOT NULL,
    arguments  TEXT NOT NULL,
    answer     TEXT
) STRICT;

CREATE TABLE artifacts (
    task       INTEGER NOT NULL,
    name       TEXT    NOT NULL,
    version    INTEGER NOT NULL,
    media_type TEXT    NOT NULL,
    content    BLOB    NOT NULL,
    PRIMARY KEY (task, name, version)
) STRICT;

-- An agent's token names the work tree that it is for. An operator's has none.
CREATE TABLE tokens (
    name     TEXT PRIMARY KEY,
    hash     BLOB NOT NULL UNIQUE,
    checkout TEXT,
    created  INTEGER NOT NULL
) STRICT;

-- The journal is the outbox. This is how far each webhook, by a digest of its URL, has come in it.
CREATE TABLE webhooks (
    hook BLOB PRIMARY KEY,
    seq  INTEGER NOT NULL
) STRICT;

-- Requests by their idempotency keys. The reply is absent until the request has been answered.
CREATE TABLE replies (
    key     TEXT PRIMARY KEY,
    at      INTEGER NOT NULL,
    request BLOB    NOT NULL,
    reply   BLOB
) STRICT;
CREATE INDEX replies_by_age ON replies (at);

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

-- What agents have learned about a repository. `stamp` is the cited files' objects when it was last
-- vouched for, and `next_stamp` those that the task `checker` is looking at.
CREATE TABLE knowledge (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    repository TEXT NOT NULL,
    standing   TEXT NOT NULL,
    author     TEXT NOT NULL,
    text       TEXT NOT NULL,
    cites      TEXT NOT NULL,
    stamp      TEXT NOT NULL DEFAULT '',
    remark     TEXT NOT NULL DEFAULT '',
    checker    INTEGER,
    next_stamp TEXT
) STRICT;
CREATE INDEX checks ON knowledge (checker) WHERE checker IS NOT NULL;
CREATE VIRTUAL TABLE knowledge_search USING fts5 (
    words, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);
