"""Every statement that is run on the ledger. `postgresql/statements.py` rewords a few."""

# Names in `settings`.
KEYS, RESTORED, BALLAST, USAGE = "keys", "restored", "ballast", "usage"
BACKED_UP, CLOCK, REVOCATIONS = "backed_up", "clock", "revocations"
RESERVATION = "reservation"
LAST_BOOKING = "last booking"
REVOKED = "revoked keys"  # those that a restore knew of, and its backup perhaps not
MOVED_TO = "moved to"  # in a database that the queue has left
RUN_TIMES_OF = "run times of "  # and the user

TERMS = "terms"  # among the last ids, though it has no table

# SQLite's planner has no statistics, and is told.
BY_LIVE, BY_ENDED = "INDEXED BY live_submissions", "INDEXED BY ended_submissions"

TALLY_COLUMNS = "pending, running, succeeded, failed, cancelled, started, never_started"
_SUBMISSION = f"""
    number, "user", template, environment, submitted_at, started_at, ended_at, {TALLY_COLUMNS}
"""


def _put(table: str, key: str, rest: str) -> str:
    places = ", ".join("?" for _ in f"{key}, {rest}".split(", "))
    updates = ", ".join(f"{column} = excluded.{column}" for column in rest.split(", "))
    return f"""
        INSERT INTO {table} ({key}, {rest}) VALUES ({places})
        ON CONFLICT ({key}) DO UPDATE SET {updates}
    """


ADD_SUBMISSION = f"""
    INSERT INTO submissions
        (live, started_at, ended_at, {TALLY_COLUMNS}, skew, number,
         "user", submitted_at, environment, template)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
UPDATE_SUBMISSION = f"""
    UPDATE submissions
    SET (live, started_at, ended_at, {TALLY_COLUMNS}) = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?),
        skew = CASE WHEN ended_at IS ?3 THEN skew ELSE ?11 END
    WHERE number = ?12
"""
PUT_TEMPLATE = "UPDATE submissions SET template = ? WHERE number = ?"
ADD_DEPENDENCY = "INSERT INTO dependencies (target, dependent) VALUES (?, ?) ON CONFLICT DO NOTHING"
ADD_LINEAGE = "INSERT INTO lineage (child, parent, task) VALUES (?, ?, ?)"
ADD_ENVIRONMENT = """
    INSERT INTO environments (digest, variables) VALUES (?, ?) ON CONFLICT DO NOTHING
"""
ADD_RECEIPT = 'INSERT INTO receipts (call, "user", written_at, reply) VALUES (?, ?, ?, ?)'
ADD_EVENT = "INSERT INTO events (skew, at, number, record) VALUES (?, ?, ?, ?)"
ADD_GPU_TIME = """
    INSERT INTO gpu_time (day, "user", project, node, allocated, measured, used)
    VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (day, "user", project, node) DO UPDATE
    SET allocated = gpu_time.allocated + excluded.allocated,
        measured = gpu_time.measured + excluded.measured, used = gpu_time.used + excluded.used
"""
PUT_SPENDING = _put("spending", "month, project", "gpu_seconds")
TAKE_NUMBERS = "UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'submissions'"
PUT_JOB = _put("jobs", "number, task", "state, record")
PUT_NODE = _put("nodes", "name", "record")
PUT_MEMBER = _put("members", "key", "record")
PUT_BOOKING = _put("bookings", "id", "record")
PUT_SETTING = _put("settings", "name", "value")
DROP_DEPENDENCY = "DELETE FROM dependencies WHERE target = ? AND dependent = ?"
DROP_NODE = "DELETE FROM nodes WHERE name = ?"
DROP_MEMBER = "DELETE FROM members WHERE key = ?"
DROP_BOOKING = "DELETE FROM bookings WHERE id = ?"
DROP_SETTING = "DELETE FROM settings WHERE name = ?"
DROP_RECEIPTS = "DELETE FROM receipts WHERE written_at < ?"
DROP_EVENTS = "DELETE FROM events WHERE number IS NULL AND at - skew < ?"

LAST_ID = "SELECT seq FROM sqlite_sequence WHERE name = ?"
LAST_EVENT_TIME = "SELECT at - skew FROM events ORDER BY cursor DESC LIMIT 1"
LAST_JOB_TIME = "SELECT max(coalesce(ended_at, submitted_at)) FROM submissions"
ANY_SUBMISSION = "SELECT 1 FROM submissions LIMIT 1"
COUNT_JOBS = """
    SELECT (SELECT count(*) FROM jobs),
        coalesce(sum(pending + running + succeeded + failed + cancelled), 0) FROM submissions
"""
# What a ledger has that a backup of it may lack. Every version has these columns.
PROGRESS = [
    f"SELECT number, submitted_at, ended_at, {TALLY_COLUMNS} FROM submissions ORDER BY number",
    """
    SELECT number, task, record FROM jobs
    WHERE number IN (SELECT number FROM submissions WHERE live) ORDER BY number, task
    """,
]
SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
BOOKINGS = "SELECT record FROM bookings ORDER BY id"
MEMBERS = "SELECT key, record FROM members"
SETTING = "SELECT value FROM settings WHERE name = ?"
SETTINGS_BETWEEN = "SELECT name, value FROM settings WHERE name >= ? AND name < ?"
NODES = "SELECT record FROM nodes ORDER BY name"
LIVE_SUBMISSIONS = f"""
    SELECT {_SUBMISSION} FROM submissions {BY_LIVE} WHERE live AND number >= :first ORDER BY number
"""
# With the job of each that is no array.
LIVE_WITH_JOBS = f"""
    SELECT {_SUBMISSION}, (SELECT record FROM jobs WHERE number = submissions.number AND task = -1)
    FROM submissions {BY_LIVE} WHERE live ORDER BY number
"""
SUBMISSION = f"SELECT {_SUBMISSION} FROM submissions WHERE number = ?"
TALLY = f"SELECT {TALLY_COLUMNS} FROM submissions WHERE number = ?"
NUMBERS = "SELECT number FROM submissions WHERE number BETWEEN ? AND ? ORDER BY number LIMIT ?"
NUMBER_BEFORE = "SELECT max(number) FROM submissions WHERE number < ?"
JOB = "SELECT record FROM jobs WHERE number = ? AND task = ?"
JOBS = """
    SELECT task, record FROM jobs
    WHERE number = ? AND task > ? AND instr(?, state) ORDER BY task LIMIT ?
"""
TASKS = "SELECT task FROM jobs WHERE number = ? AND task BETWEEN ? AND ? ORDER BY task"
DEPENDENTS = "SELECT dependent FROM dependencies WHERE target = ? ORDER BY dependent"
CHILDREN = "SELECT child FROM lineage WHERE parent = ? AND child > ? ORDER BY child LIMIT ?"
CHILDREN_OF_A_TASK = """
    SELECT child FROM lineage WHERE parent = ? AND task = ? AND child > ? ORDER BY child LIMIT ?
"""
LATEST = 'SELECT max(number) FROM submissions WHERE "user" = ?'
ENVIRONMENT = "SELECT variables FROM environments WHERE digest = ?"
GPU_TIME = """
    SELECT day, "user", project, node, allocated, measured, used FROM gpu_time
    WHERE day BETWEEN ? AND ? ORDER BY day, "user", project, node
"""
SPENDING = "SELECT month, project, gpu_seconds FROM spending"
# It steps through the index from one name to the next, since there may be millions of jobs.
USERS = """
    WITH RECURSIVE owners (name) AS (
        SELECT min("user") FROM submissions
        UNION ALL
        SELECT (SELECT min("user") FROM submissions WHERE "user" > name) FROM owners
        WHERE name IS NOT NULL
    )
    SELECT name FROM owners WHERE name IS NOT NULL UNION SELECT "user" FROM gpu_time ORDER BY 1
"""
GPU_TIME_DAY = "SELECT day FROM gpu_time WHERE day >= ? ORDER BY day LIMIT 1 OFFSET ?"
RECEIPT = 'SELECT reply FROM receipts WHERE call = ? AND "user" = ?'
EVENTS = "SELECT cursor, at, record FROM events WHERE cursor > ? ORDER BY cursor LIMIT ?"
OWNED_EVENTS = """
    SELECT cursor, at, record, "user" FROM events LEFT JOIN submissions USING (number)
    WHERE cursor > :after ORDER BY cursor LIMIT :most
"""
NEXT_EVENT_TIME = "SELECT at - skew FROM events WHERE cursor > ? ORDER BY cursor LIMIT 1"

PUT_NOTICE = _put("notices", "id", 'number, "user", occasion, lane, waiting, due, record')
PUT_NOTICE_JOB = _put("notice_jobs", "id", "job")
DROP_NOTICE_JOB = "DELETE FROM notice_jobs WHERE id = ?"
NOTICE_JOB = "SELECT job FROM notice_jobs WHERE id = ?"
LAST_NOTICE = "SELECT max(id) FROM notices"
NOTICES_UNDER_WAY = "SELECT record FROM notices WHERE waiting AND due IS NULL"
FIRST_DUE_NOTICES = """
    SELECT "user", min(due) FROM notices WHERE waiting AND due NOTNULL GROUP BY 1 ORDER BY 1
"""
NEXT_NOTICES = """
    SELECT record FROM notices WHERE waiting AND "user" = ? AND due NOTNULL {}
    ORDER BY due, id LIMIT ?
"""
LATEST_NOTICES = "SELECT record FROM notices WHERE number = ? ORDER BY id DESC LIMIT ?"
LATEST_NOTICE_ON = """
    SELECT record FROM notices WHERE number = ? AND occasion = ? ORDER BY id DESC LIMIT 1
"""

_MATCHES = """
    ("user" = :user OR :user IS NULL)
    AND (:pending AND pending > 0 OR :running AND running > 0 OR :succeeded AND succeeded > 0
         OR :failed AND failed > 0 OR :cancelled AND cancelled > 0)
"""
LIST_ALL = f"""
    SELECT number FROM submissions WHERE number >= :first AND {_MATCHES} ORDER BY number LIMIT :most
"""
OUTLINES = f"""
    SELECT number, "user", template FROM submissions
    WHERE number BETWEEN :first AND :last AND submitted_at >= :since AND {_MATCHES} ORDER BY number
"""
OUTLINES_BACKWARDS = f"{OUTLINES} DESC"
LIST_RECENT = f"""
    SELECT number FROM (
        SELECT number FROM submissions {BY_LIVE}
        WHERE live AND number >= :first AND {_MATCHES} ORDER BY number LIMIT :most
    )
    UNION
    SELECT number FROM (
        SELECT number FROM submissions {BY_ENDED}
        WHERE ended_at IS NOT NULL AND {_MATCHES} ORDER BY ended_at - skew DESC, number DESC
        LIMIT CASE WHEN :succeeded OR :failed OR :cancelled THEN :recent ELSE 0 END
    ) WHERE number >= :first
    ORDER BY number LIMIT :most
"""
# With `+ 0`, PostgreSQL too goes by the index of ends, and not through all that are older.
ACTIVE = f"""
    SELECT number, "user", CASE WHEN {_MATCHES} THEN template END FROM submissions WHERE number IN (
        SELECT number FROM (
            SELECT number FROM submissions {BY_LIVE}
            WHERE live AND number >= :first ORDER BY number LIMIT :most
        )
        UNION
        SELECT number FROM (
            SELECT number FROM submissions {BY_ENDED}
            WHERE ended_at IS NOT NULL AND ended_at - skew >= :since AND number + 0 >= :first
            ORDER BY number + 0 LIMIT :most
        )
        ORDER BY number LIMIT :most
    ) ORDER BY number
"""

PRUNABLE = f"""
    SELECT number, ended_at - skew FROM submissions AS old {BY_ENDED}
    WHERE ended_at IS NOT NULL AND ended_at - skew <= :before AND NOT live
        AND (ended_at - skew, number) > (:ended, :number)
        AND ("user" = :user OR :user IS NULL)
        AND NOT EXISTS (
            SELECT 1 FROM dependencies JOIN submissions ON number = dependent
            WHERE target = old.number AND submissions.live
        )
        AND NOT EXISTS (SELECT 1 FROM notices WHERE number = old.number AND waiting)
    ORDER BY ended_at - skew, number
"""
THIN_EVENTS = """
    DELETE FROM events WHERE cursor IN (SELECT cursor FROM events WHERE number = ? LIMIT ?)
"""
PASS_ON_CHILDREN = """
    UPDATE lineage SET (parent, task) = (SELECT parent, task FROM lineage WHERE child = ?1)
    WHERE parent = (SELECT child FROM lineage WHERE child = ?1)
"""
PRUNE = [
    "DELETE FROM jobs WHERE number = ?",
    "DELETE FROM events WHERE number = ?",
    "DELETE FROM notices WHERE number = ?",
    "DELETE FROM dependencies WHERE target = ?",
    PASS_ON_CHILDREN,
    "DELETE FROM lineage WHERE child = ?",
    """
    DELETE FROM environments
    WHERE digest = (SELECT environment FROM submissions WHERE number = ?1)
        AND NOT EXISTS (SELECT 1 FROM submissions WHERE environment = digest AND number != ?1)
    """,
    "DELETE FROM submissions WHERE number = ?",
]

ENSURE_LAST_ID = """
    INSERT INTO sqlite_sequence (name, seq) SELECT :table, 0
    WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = :table)
"""
SKIP_IDS = """
    UPDATE sqlite_sequence SET seq = (max(seq, :past) / :step + 1) * :step WHERE name = :table
"""
