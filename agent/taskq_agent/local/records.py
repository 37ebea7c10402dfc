"""What a keeper writes of an attempt. It runs as the job's user, so this is checked as input."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from taskq_agent.processes import Process
from taskq_protocol.messages.attempts import LogExtent
from taskq_protocol.messages.specs import Count, Seconds
from taskq_protocol.values.results import Written
from taskq_protocol.wire.codec import pack


class _Entry(Struct, tag_field="event", kw_only=True):
    pass


class Prepared(_Entry, tag="ready"):
    pass


class Waiting(_Entry, tag="waiting"):
    """For its container. That is no part of the time that a launch may take."""

    message: str | None  # None once it is there


class Starting(_Entry, tag="starting"):
    pass


class Start(_Entry, tag="started"):
    at: Seconds  # on the monotonic clock
    process: Process
    log: LogExtent


class LogTrouble(_Entry, tag="warning"):
    message: str


class Detached(_Entry, tag="detached"):
    until: Seconds | None  # when its shell is hung up, on the monotonic clock; None once attached


class Greeting(_Entry, tag="greeting"):
    """What a keeper first tells a new agent: the claim, as orders have left it."""

    claim: dict[str, Any]


class End(_Entry, tag="ended"):
    """Without a `duration` it never started, and `cause` may also be one of these:

    launch: the job's own fault. unfit: another node may do better. stale: try again.
    spool, logs, output, users, shortage, unstarted: a trial decides whose fault it is.
    """

    at: Seconds
    status: Annotated[int, Meta(ge=-64, le=255)] | None = None  # negative for a signal
    cause: str | None = None  # stopped, shutdown, systemd, timeout, lease or memory
    message: str | None = None
    duration: Seconds | None = None
    log: LogExtent | None = None
    log_problem: str | None = None
    cpu: Seconds | None = None
    memory: Count | None = None  # the peak of its largest process
    written: Written | None = None
    stored: Count | None = None  # bytes that its processes wrote to files
    warned: bool = False  # one of them was given --signal
    heeded: bool = False  # one of them handled the SIGTERM that ended it
    cleared: bool = False  # nothing is left of its temporary folder
    spent: bool = False  # its keeper takes no other attempt


Entry = Waiting | Prepared | Starting | Start | LogTrouble | Detached | Greeting | End


class _Line(Struct):
    entry: Entry


def parse_entry(line: bytes) -> Entry | None:
    try:
        entry = msgspec.convert({"entry": json.loads(line)}, _Line).entry
        pack(entry)  # JSON can hold text and numbers that the wire cannot
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError):
        return None
    return entry
