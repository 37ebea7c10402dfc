"""Every statement that is run on the ledger."""

_TALLY = "pending, running, succeeded, failed, cancelled, started, never_started"
_SUBMISSION = f"number, user, template, environment, submitted_at, started_at, ended_at, {_TALLY}"

ADD_SUBMISSION = f"""
    INSERT INTO submissions
        (live, started_at, ended_at, {_TALLY}, number, user, submitted_at, environment, template)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
UPDATE_SUBMISSION = f"""
    UPDATE submissions SET (live, started_at, ended_at, {_TALLY}) = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    WHERE number = ?
"""
ADD_DEPENDENCY = "INSERT OR IGNORE INTO dependencies (target, dependent) VALUES (?, ?)"
ADD_ENVIRONMENT = "INSERT OR IGNORE INTO environments (digest, variables) VALUES (?, ?)"
ADD_RECEIPT = "INSERT INTO receipts (call, user, written_at, reply) VALUES (?, ?, ?, ?)"
PUT_JOB = "REPLACE INTO jobs (number, task, state, record) VALUES (?, ?, ?, ?)"
PUT_NODE = "REPLACE INTO nodes (name, record) VALUES (?, ?)"
DROP_ENVIRONMENT = "DELETE FROM environments WHERE digest = ?"
DROP_RECEIPTS = "DELETE FROM receipts WHERE written_at < ?"

LAST_NUMBER = "SELECT seq FROM sqlite_sequence WHERE name = 'submissions'"
NODES = "SELECT record FROM nodes ORDER BY name"
LIVE_SUBMISSIONS = f"SELECT {_SUBMISSION} FROM submissions WHERE live ORDER BY number"
SUBMISSION = f"SELECT {_SUBMISSION} FROM submissions WHERE number = ?"
TALLY = f"SELECT {_TALLY} FROM submissions WHERE number = ?"
NUMBERS = "SELECT number FROM submissions WHERE number BETWEEN ? AND ? ORDER BY number LIMIT ?"
JOB = "SELECT record FROM jobs WHERE number = ? AND task = ?"
JOBS = """
    SELECT record FROM jobs WHERE number = ? AND task > ? AND instr(?, state) ORDER BY task LIMIT ?
"""
TASKS = "SELECT task FROM jobs WHERE number = ? AND task BETWEEN ? AND ? ORDER BY task"
DEPENDENTS = "SELECT dependent FROM dependencies WHERE target = ?"
ENVIRONMENT = "SELECT variables FROM environments WHERE digest = ?"
RECEIPT = "SELECT reply FROM receipts WHERE call = ? AND user = ?"

_MATCHES = """
    (:user IS NULL OR user = :user)
    AND (:pending AND pending OR :running AND running OR :succeeded AND succeeded
         OR :failed AND failed OR :cancelled AND cancelled)
"""
LIST_ALL = f"""
    SELECT number FROM submissions WHERE number >= :first AND {_MATCHES} ORDER BY number LIMIT :most
"""
LIST_RECENT = f"""
    SELECT number FROM (
        SELECT number FROM submissions INDEXED BY live_submissions
        WHERE live AND number >= :first AND {_MATCHES} ORDER BY number LIMIT :most
    )
    UNION
    SELECT number FROM (
        SELECT number FROM submissions INDEXED BY ended_submissions
        WHERE ended_at IS NOT NULL AND {_MATCHES} ORDER BY ended_at DESC
        LIMIT CASE WHEN :succeeded OR :failed OR :cancelled THEN :recent ELSE 0 END
    ) WHERE number >= :first
    ORDER BY number LIMIT :most
"""
