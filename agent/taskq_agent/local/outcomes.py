"""From a keeper's record to an outcome that a person can read."""

import math
import signal
from contextlib import suppress
from pathlib import Path

from taskq_agent.local import oom_kills
from taskq_agent.local.cgroups import memory
from taskq_agent.local.claims import Claim
from taskq_agent.local.records import End
from taskq_protocol.messages.attempts import Outcome
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.units import format_duration, format_size

_LEAST_CHECKPOINT_BYTES = 1 << 20
_SKEW_SECONDS = 5.0  # between the starts of an attempt's ranks


def outcome_of(claim: Claim, end: End) -> Outcome:
    status = end.status
    exit_code = status if status is not None and status >= 0 else None
    number = -status if status is not None and status < 0 else None
    if end.cause is None and status == 0 and not _outgrew_limit(claim):
        return Outcome(EndReason.LOG if end.log_problem else None, end.log_problem, exit_code=0)
    reason, message = _explain(claim, end, exit_code, number)
    if end.log_problem:
        message = f"{message}; {end.log_problem}"
    if end.warned and reason in (EndReason.EXIT, EndReason.SIGNAL):
        message = f"{message}, after the warning of its time limit"
    return Outcome(reason, message, exit_code, number, end.warned, _was_fruitless(claim, end))


def _was_fruitless(claim: Claim, end: End) -> bool:
    """One rank's time limit stops the others, which may be just short of their own."""
    left = (claim.time_limit or math.inf) - (end.duration or 0)
    ran_out = end.cause == "timeout" or (end.cause == "stopped" and left < _SKEW_SECONDS)
    saved = end.stored is None or end.stored >= _LEAST_CHECKPOINT_BYTES
    return ran_out and not (end.warned or end.heeded or saved)


def _explain(
    claim: Claim, end: End, exit_code: int | None, number: int | None
) -> tuple[EndReason, str]:
    if end.cause == "launch":
        return EndReason.LAUNCH, (end.message or "it could not be started")[:2000]
    # A keeper may not know the word, or may have been killed before it could say.
    unsaid = end.cause == "stopped" or (end.cause is None and end.status is None)
    if end.cause == "shutdown" or (claim.shutdown and unsaid):
        return EndReason.SHUTDOWN, f"ended because {claim.node} was shutting down"
    if end.cause == "systemd":
        return (
            EndReason.SHUTDOWN,
            f"ended by systemd on {claim.node}, at a shutdown or with its session or unit",
        )
    if end.cause == "stopped":
        return EndReason.STOPPED, "it was stopped"
    if end.cause == "lease":
        limit = f"lost_after ({format_duration(claim.lease or 0)})"
        return EndReason.LOST, f"ended because {claim.node} was out of touch for {limit}"
    if end.cause == "timeout":
        return (
            EndReason.TIMEOUT,
            f"reached its time limit of {format_duration(claim.time_limit or 0)}",
        )
    if end.cause == "memory" or _outgrew_limit(claim):
        return EndReason.OUT_OF_MEMORY, _over_limit(claim)
    if (cgroup := _memory_cgroup(claim)) and oom_kills.had_any(cgroup):
        victim = "it" if number == signal.SIGKILL else "one of its processes"
        why = f"{claim.node} ran out of memory, and the kernel killed {victim}"
        return EndReason.OUT_OF_MEMORY, why
    if exit_code is not None:
        return EndReason.EXIT, f"exited with code {exit_code}"
    if number is not None:
        return EndReason.SIGNAL, f"killed by {_signal_name(number)}"
    return EndReason.LOST, end.message or "its exit code is unknown"


def _memory_cgroup(claim: Claim) -> str | None:
    """Version 0.1.0 limited the keeper's own."""
    return claim.memory_cgroup or (claim.cgroup if claim.allocation.mem else None)


def _outgrew_limit(claim: Claim) -> bool:
    cgroup = _memory_cgroup(claim)
    return bool(claim.allocation.mem and cgroup and oom_kills.outgrew_limit(cgroup))


def _over_limit(claim: Claim) -> str:
    what = f"needed more than its {format_size(claim.allocation.mem)} of memory"
    with suppress(OSError):
        files = memory.in_files(Path(cgroup)) if (cgroup := _memory_cgroup(claim)) else 0
        if files > claim.allocation.mem / 4:
            what += f", with {format_size(files)} of files in /dev/shm or another tmpfs"
    return f"{what}; give it more with --mem"


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return f"{signal.Signals(number).name} (signal {number})"
    return f"signal {number}"
