"""Bounds on what one request or user may ask, well above real use. docs/security.md has them."""

MESSAGE_BYTES = 32 << 20
CONTAINERS_A_MESSAGE = 500_000
VALUES_A_MESSAGE = 4_000_000
JOBS_A_REQUEST = 200_000
SUBMISSIONS_A_REQUEST = 20_000  # an array is one; they are admitted in one round
SERVICES_A_JOB = 16
USERS_A_SERVICE = 5000  # an array is one
DEPENDENCIES_A_JOB = 100_000
ALTERNATIVES_A_JOB = 256
DEPENDENCIES_A_REQUEST = 200_000
CORRESPONDING_TASKS = 1_000_000  # an array's tasks, times the arrays that `aftercorr` names
PENDING_JOBS_A_USER = 1_000_000
NODES_A_JOB = 1_024
TASKS_A_NODE = 65_533  # of a batch job, as in Slurm
GPUS_A_JOB = 10_000  # a relay may take the count for all its nodes together
ITEMS_A_LIST = 1_024  # nodes, models, excluded GPUs, resources or the keys of a sweep
QUERIES_AT_ONCE = 8  # on one connection; our clients ask one at a time
RETRIES = 1_000
REQUEUES = 1_000
FRUITLESS_ATTEMPTS = 10  # in a row, of a job with --requeue
NAME_LENGTH = 256
REVISIONS = 1_000  # ways in which `update` and `retry` have made the tasks of one array differ
REVISIONS_BYTES = 8 << 20
TARGETS_A_JOB = 8
TARGET_LENGTH = 16_384
PROBLEM_LENGTH = 500  # of why a notice was not sent
NOTICES_A_USER = 12  # under way at once
NOTICES_A_TARGET = 4  # of those
PATTERN_LENGTH = 4 * NAME_LENGTH  # of a name, with brackets round each letter

# On each socket that a daemon listens on.
CONNECTIONS = 16_384
CONNECTIONS_A_USER = 2_048
CONNECTIONS_IN_THE_LOBBY = 4_096  # those that have shown no key yet, or are too many
REQUESTS_A_SECOND = 10_000  # of one user
BUFFER_BYTES = 512 << 20  # for requests, and as much again for replies
BUFFER_BYTES_A_USER = 96 << 20
UNREAD_BYTES = 16 << 20  # of replies, on one client's connection

# Calls that the broker keeps open, which can outlast their connections.
WAITS_A_USER = 4_000  # and as many watches
LOG_READS_A_USER = 256
FOLLOWERS_A_USER = 256  # of events
LONG_REQUESTS_A_USER = 8  # commands that take several rounds, and as many queries

UPLOAD_BYTES = 1 << 30
UPLOAD_FILES = 50_000
MANIFEST_BYTES = 32 << 20
SPARE_DISK_BYTES = 1 << 30  # which uploads leave free, on the head and on a node

BOOKINGS_A_USER = 100

STREAMS = 1_024
STREAMS_A_USER = 128

# Linux itself takes about 2 MiB of arguments and environment.
COMMAND_BYTES = 2 << 20
ENVIRONMENT_BYTES = 2 << 20
ENVIRONMENTS_BYTES = 256 << 20  # entries of one request can turn one environment into many
FETCH_PATHS = 1000
SETUP_BYTES = 32 << 10
STDIN_BYTES = 1 << 20
BATCH_SCRIPT_BYTES = 4 << 20  # as Slurm's max_script_size
BATCH_SCRIPTS_BYTES = 256 << 20  # each task that a relay holds has a copy of its array's script

TASK_FILE_LINES = 1_000_000  # with comments and empty ones
OPTIONS_FILE_BYTES = 512 << 10
OPTION_VALUES = 10_000
CONFIG_BYTES = 64 << 10
SCRIPT_BYTES = 32 << 20
LOG_LINE_BYTES = 64 << 10  # of one line in a tail

# The largest job number, array index, priority, size or count.
NUMBER = 10**15
# Stored and sent durations may be up to NUMBER, since the last release took those.
DURATION_YEARS = 100
DURATION_SECONDS = DURATION_YEARS * 365 * 86400
