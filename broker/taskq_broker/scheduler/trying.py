"""What can come of trying one job in a pass."""

from enum import Enum, auto


class Result(Enum):
    STARTED = auto()
    PREEMPTING = auto()
    NO_ROOM = auto()
    AT_QUOTA = auto()
    WITHHELD = auto()  # room would not help: a service, a user, a budget, or a job that is leaving
