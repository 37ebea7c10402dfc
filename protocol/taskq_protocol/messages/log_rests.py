"""What lets a job's owner read a long log in bulk: from its file, or on a `log` stream."""

from msgspec import Struct

from taskq_protocol.messages.specs import Count


class LogRest(Struct, frozen=True, kw_only=True):
    """What follows a piece. Sent on a stream, it is answered with as much as can be read."""

    boot: str  # of the machine that has the file
    path: str
    device: int
    inode: int
    start: Count
    end: Count
    ending: bytes  # the last bytes before `end`
