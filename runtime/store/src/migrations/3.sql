-- The repositories where the user has let agents' code run in workflows that hold secrets.
CREATE TABLE push_consents (repository TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
