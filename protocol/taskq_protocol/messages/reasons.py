"""Why a job waits, and why a job or an attempt ended.

Fields that hold a reason are typed `str`, since another version may give one that is not here.
"""

from enum import StrEnum, auto

# In the message of a waiting job, it leads the last part, which names other jobs.
IN_THE_WAY = "; in the way"


class WaitReason(StrEnum):
    DEPENDENCY = auto()
    HELD = auto()
    BEGIN = auto()
    RESOURCES = auto()
    PRIORITY = auto()  # there is room, but it is kept for a job that is ahead
    BOOKING = auto()  # the room is booked for another, and it would not be gone in time
    LIMIT = auto()  # of GPUs or GPU-hours for a user or project, or of jobs for an array or a relay
    RETRY = auto()  # for its pause after a failure, or until its last attempt is known to be over
    STARTING = auto()
    IMAGE = auto()  # its node is pulling or unpacking it
    RELAY = auto()


class EndReason(StrEnum):
    """Success has none."""

    EXIT = auto()
    SIGNAL = auto()
    TIMEOUT = auto()
    LAUNCH = auto()
    OUT_OF_MEMORY = auto()
    LOG = auto()  # it exited with 0, but some of its output could not be written
    LOST = auto()
    SHUTDOWN = auto()  # of its machine; it was cut short, whatever its exit code
    STOPPED = auto()  # as a node says it; the broker knows why, and gives that instead

    USER = auto()
    IDLE = auto()
    PREEMPTED = auto()
    REQUEUED = auto()  # on request; only ever an attempt's
    BACKEND = auto()  # a relay's scheduler cancelled it
    DEPENDENCY = auto()


_CANCELLATIONS = frozenset(
    {
        *(EndReason.USER, EndReason.IDLE, EndReason.PREEMPTED, EndReason.REQUEUED),
        *(EndReason.BACKEND, EndReason.DEPENDENCY),
    }
)


def is_failure(reason: str | None) -> bool:
    """Rather than a success or a cancellation. So is any reason that this version does not know."""
    return reason is not None and reason not in _CANCELLATIONS
