"""The journal's tables, and the migration from each format version to the next."""

import sqlite3
from functools import cache

from qhybrid.files.fingerprint import compute_fingerprint

_USAGE_SECONDS_SQL = "coalesce({0}.charged_seconds, {0}.bound_seconds, {0}.estimated_seconds)"
_IDLE_SECONDS_SQL = "max(0, {0}.seconds - {0}.job_seconds)"
# A job in one of these states need not be paid for again.
_IS_PAID_SQL = "({0}.state IN ('posting', 'submitted', 'done'))"


def _build_totals_sql(job: str, sign: str) -> str:
    """Build SQL that adds the row `job` to the running totals, or subtracts it, by `sign`."""
    seconds, is_paid = _USAGE_SECONDS_SQL.format(job), _IS_PAID_SQL.format(job)
    return f"""
    INSERT INTO totals (device) VALUES ({job}.device) ON CONFLICT DO NOTHING;
    UPDATE totals SET
        executions = executions {sign} {job}.executions, jobs = jobs {sign} 1,
        seconds = seconds {sign} {seconds}, kept_jobs = kept_jobs {sign} {is_paid},
        kept_seconds = kept_seconds {sign} {is_paid} * {job}.estimated_seconds
    WHERE device = {job}.device AND {job}.state != 'unsent';
    UPDATE sessions SET job_seconds = job_seconds {sign} {seconds}
    WHERE id = {job}.session_id AND {job}.state != 'unsent';
    """


_MIGRATION_1 = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE requests (hash TEXT PRIMARY KEY, layout INTEGER NOT NULL REFERENCES layouts);
CREATE TABLE jobs (
    tag TEXT PRIMARY KEY, chunk TEXT NOT NULL, device TEXT NOT NULL, executions INTEGER NOT NULL,
    estimated_seconds REAL NOT NULL, cap_seconds INTEGER NOT NULL, posted_at REAL NOT NULL,
    state TEXT NOT NULL, job_id TEXT, session_id TEXT, reason TEXT, withdrawn INTEGER NOT NULL,
    billed INTEGER NOT NULL, charged_seconds REAL, charged_units REAL
);
CREATE INDEX jobs_by_chunk ON jobs (chunk);
CREATE INDEX jobs_by_billing ON jobs (billed);
CREATE TABLE results (tag TEXT PRIMARY KEY, width INTEGER NOT NULL, bits BLOB NOT NULL);
CREATE TABLE sessions (id TEXT PRIMARY KEY, seconds REAL NOT NULL, closed INTEGER NOT NULL);
"""

_MIGRATION_2 = f"""
ALTER TABLE jobs ADD instance TEXT;
ALTER TABLE jobs ADD bound_seconds REAL;
ALTER TABLE sessions ADD instance TEXT;
ALTER TABLE sessions ADD since REAL;
ALTER TABLE sessions ADD job_seconds REAL NOT NULL DEFAULT 0;
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_time ON jobs (posted_at);
CREATE INDEX sessions_by_state ON sessions (closed);

CREATE TABLE notes (name TEXT PRIMARY KEY, value);
INSERT INTO notes SELECT 'began', iif(EXISTS (SELECT 1 FROM jobs), 1, 2);

CREATE TABLE checksums (name TEXT PRIMARY KEY, checksum TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO checksums SELECT tag, checksum(tag, width, bits) FROM results;
INSERT INTO checksums SELECT hash, checksum(hash, layout_checksum(layout)) FROM requests;

CREATE TABLE totals (
    device TEXT PRIMARY KEY, executions INTEGER DEFAULT 0, jobs INTEGER DEFAULT 0,
    seconds REAL DEFAULT 0, kept_jobs INTEGER DEFAULT 0, kept_seconds REAL DEFAULT 0
);
INSERT INTO totals SELECT
    device, sum(executions), count(*), total({_USAGE_SECONDS_SQL.format("jobs")}),
    sum({_IS_PAID_SQL.format("jobs")}), total({_IS_PAID_SQL.format("jobs")} * estimated_seconds)
FROM jobs WHERE state != 'unsent' GROUP BY device;
UPDATE sessions SET job_seconds = sums.seconds FROM (
    SELECT session_id, total({_USAGE_SECONDS_SQL.format("jobs")}) AS seconds
    FROM jobs WHERE state != 'unsent' GROUP BY session_id
) AS sums WHERE id = sums.session_id;
INSERT INTO totals (device, seconds)
SELECT 'idle', total({_IDLE_SECONDS_SQL.format("sessions")}) FROM sessions;

CREATE TRIGGER new_job AFTER INSERT ON jobs BEGIN {_build_totals_sql("new", "+")} END;
CREATE TRIGGER changed_job AFTER UPDATE ON jobs BEGIN \
{_build_totals_sql("old", "-")} {_build_totals_sql("new", "+")} END;
CREATE TRIGGER new_session AFTER INSERT ON sessions BEGIN
    UPDATE totals SET seconds = seconds + {_IDLE_SECONDS_SQL.format("new")} WHERE device = 'idle';
END;
CREATE TRIGGER changed_session AFTER UPDATE ON sessions BEGIN
    UPDATE totals SET seconds = seconds + {_IDLE_SECONDS_SQL.format("new")} \
- {_IDLE_SECONDS_SQL.format("old")}
    WHERE device = 'idle';
END;
"""

# The tables are unchanged. A run that began earlier keeps shifting one rotation per circuit.
_MIGRATION_3 = """
UPDATE notes SET value = 3 WHERE name = 'began' AND NOT EXISTS (SELECT 1 FROM jobs);
"""

_MIGRATIONS = (_MIGRATION_1, _MIGRATION_2, _MIGRATION_3)
VERSION = len(_MIGRATIONS)


def migrate_database(database: sqlite3.Connection, version: int) -> None:
    """Migrate `database` from `version`, which is 0 if it is empty, in one transaction."""

    @cache
    def compute_layout_checksum(layout_id: int) -> str | None:
        query = "SELECT CAST(json AS BLOB) FROM layouts WHERE id = ?"
        row = database.execute(query, (layout_id,)).fetchone()
        return row and compute_fingerprint(row[0])

    database.create_function("checksum", -1, compute_fingerprint)
    database.create_function("layout_checksum", 1, compute_layout_checksum)
    with database:
        migrations = "".join(_MIGRATIONS[version:])
        database.executescript(f"BEGIN IMMEDIATE; {migrations} PRAGMA user_version = {VERSION};")
