"""Following an attempt whose claim cannot be read, by what its record and its processes show."""

import logging
import os
from contextlib import suppress

import psutil

from taskq_agent import directory, inspection, processes
from taskq_agent.gpus.locks import locked_by
from taskq_agent.local.claims import UNKNOWN_UID, Claim, Unreadable
from taskq_agent.local.records import Prepared, Start
from taskq_agent.local.spool import Spool
from taskq_agent.processes import NO_PROCESS, Process
from taskq_agent.state import Identity
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.values.job_variables import JOB_ID

log = logging.getLogger(__name__)


def salvage(found: Unreadable, spool: Spool, identity: Identity, grace: float) -> Claim | None:
    """The fields that can be read, and the best guess at the rest. None if no keeper got it."""
    key, entries = found.key, spool.read_record(found.key) or []
    start = next((each for each in entries if isinstance(each, Start)), None)
    command = start.process if start and start.process.alive else NO_PROCESS
    keeper = _keeper_above(command) or _keeper_with(spool.path(key, "record"))
    if found.cut_short and not keeper and not spool.has_entries(key):
        return None

    witness = keeper or command
    uid = inspection.real_uid(witness.pid) if witness.alive else None
    job = inspection.variable(command.pid, JOB_ID) if command.alive else None
    guess = Claim(
        boot=identity.boot,
        node=identity.name,
        key=key,
        job=job if job and job.isascii() else key,
        user="someone" if uid is None else directory.shown_name(uid),
        uid=UNKNOWN_UID if uid is None else uid,
        allocation=Allocation(gpus=locked_by(keeper.pid) if keeper else ()),
        keeper=keeper or NO_PROCESS,
        cgroup=None,
        command=(),
        environment={},
        cwd="",
        log_path=(start.log.copy or start.log).path if start else "",
        grace=grace,
        time_limit=None,
        wait=bool(entries) and isinstance(entries[-1], Prepared),
    )
    claim = found.over(guess)
    log.error(
        "cannot read %s: %s. It is kept; job %s is not started again, "
        "and holds what it has until its processes are gone",
        *(spool.path(key, "claim"), found.why, claim.job),
    )
    return claim


def _keeper_above(command: Process) -> Process | None:
    ancestors = inspection.lineage(command.pid)
    return next((each for each in ancestors if processes.bears_mark(command.pid, each)), None)


def _keeper_with(record: str) -> Process | None:
    record = os.path.realpath(record)
    for each in psutil.process_iter(["name"]):
        if each.info["name"] == processes.KEEPER_NAME and record in _open_paths(each.pid):
            return processes.child(each.pid)
    return None


def _open_paths(pid: int) -> set[str]:
    """psutil would look at each of the files, and a job's log may be on a disk that hangs."""
    paths = set()
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                paths.add(os.readlink(f"/proc/{pid}/fd/{name}").removesuffix(" (deleted)"))
    return paths
