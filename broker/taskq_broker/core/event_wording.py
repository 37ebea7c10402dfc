"""Events in words, for the operator's log and for whoever caused them."""

from collections.abc import Iterable

from taskq_protocol.messages import events
from taskq_protocol.messages.bookings import holder, room
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.relays import shown_name
from taskq_protocol.values.units import counted, format_duration


def log_line(event: events.Event) -> str | None:
    """None for what would drown the log, such as every job's start."""
    match event:
        case events.JobEvent():
            return _of_job(event)
        case events.NodeEvent():
            return _of_node(event)
        case events.HeadEvent():
            return _of_head(event)
        case events.Invited(user, uses, seconds, by):
            who = f"user {user}" if user else counted(uses, "node")
            return _done_by(by, f"invited {who} for {format_duration(seconds)}")
        case events.MemberJoined(kind, name):
            return f"{kind} {name} joined"
        case events.InvitationsRevoked() | events.MemberRevoked():
            return _done_by(event.by, describe_revocation(event))
        case events.JobsPruned(count, None):
            return f"pruned {count} of the jobs that are older than keep_jobs"
        case events.JobsPruned():
            return f"{event.by} pruned {event.count:,} of the old jobs"
        case events.LedgerRestored(held):
            return f"restored from a backup; holding {counted(held, 'unfinished job')}"
        case events.BackupTaken(by):
            return f"{by} took a backup"
        case events.Reloaded(by, changed):
            return f"config.toml was {_reloaded(by, changed)}"


def describe_revocation(event: events.InvitationsRevoked | events.MemberRevoked) -> str:
    if isinstance(event, events.InvitationsRevoked):
        return f"revoked {counted(event.count, 'invitation')}"
    text = f"revoked {event.kind} {event.name}{_losses(event.attempts_lost)}"
    if event.jobs_cancelled:
        text += f"; cancelled {counted(event.jobs_cancelled, 'waiting job')}"
    if event.jobs_running:
        text += (
            f"; left {counted(event.jobs_running, 'running job')} to end, with no further attempt"
            " (to stop one, `taskq cancel --force ID`)"
        )
    return text


def describe_removal(event: events.RelayRemoved) -> str:
    return f"removed relay {shown_name(event.node)}{_losses(event.attempts_lost)}"


def describe_target(node: str, gpu: int | None) -> str:
    return node if gpu is None else f"GPU {gpu} of {node}"


def _of_job(event: events.JobEvent) -> str | None:
    match event:
        case events.JobPreempted(job, for_job):
            return f"job {job} is preempted for job {for_job}"
        case events.JobAdministered(job, by, act):
            return f"job {job}: {act} by {by}, as an administrator"
        case events.JobLeavingBooking(job, booking):
            return f"job {job} is stopped for booking {booking}"
        case events.JobCancelling(job, _, waste) if waste:
            return f"job {job} is cancelled: {waste}"
        case events.AttemptAborted(job, _, outcome) if outcome.reason == EndReason.LOST:
            return f"job {job} is lost: {outcome.message}"
    return None


def _of_node(event: events.NodeEvent) -> str | None:
    owner, is_relay, name = event.node.rpartition("/")
    title = f"{owner or 'everyone'}'s relay {name}" if is_relay else f"node {name}"
    match event:
        case events.NodeUp(_, gpus):
            return f"{title} is up" + ("" if is_relay else f", with {counted(gpus, 'GPU')}")
        case events.NodeUnreachable(_, why):
            return f"{title} is unreachable: {why}"
        case events.NodeProblem(_, problem):
            return f"{title} takes no jobs: {problem}" if problem else f"{title} takes jobs again"
        case events.GpuChanged(_, _, label, "unhealthy", message):
            return f"GPU {label} of {name} is {message}"
        case events.NodeDrained(_, by, gpu):
            return f"{describe_target(name, gpu)} was drained by {by}"
        case events.NodeUndrained(_, by, gpu):
            return f"{describe_target(name, gpu)} was undrained by {by}"
        case events.NodeReloaded(_, by, changed):
            return f"{title} was {_reloaded(by, changed)}"
        case events.Booked(_, by, booking, gpus, user, project):
            return f"{by} booked {room(name, gpus)} for {holder(user, project)} (booking {booking})"
        case events.Unbooked(_, by, booking):
            return f"{by} ended booking {booking}, on {name}"
        case events.UnknownAttemptFound(_, key):
            return f"{title} runs attempt {key}, which is not in the ledger"
        case events.RelayAdded(_, host):
            return f"{title} was added on {host}"
        case events.RelayRemoved(_, by):
            return f"{by} {describe_removal(event)}"
    return None


def _of_head(event: events.HeadEvent) -> str:
    title = f"head {event.head}" + (f" ({event.address})" if event.address else "")
    match event:
        case events.TermBegan():
            return f"{title} leads, in term {event.term}"
        case events.HeadForgotten():
            return f"{event.by} had {title} forgotten"
    return f"{title} stands by" if isinstance(event, events.HeadUp) else f"{title} is down"


def _done_by(by: str | None, act: str) -> str:
    return f"{by} {act}" if by else act


def _reloaded(by: str | None, changed: Iterable[str]) -> str:
    return f"reloaded by {by or 'SIGHUP'}: {', '.join(changed) or 'nothing'} changed"


def _losses(count: int) -> str:
    verb = "is" if count == 1 else "are"
    return f"; {counted(count, 'attempt')} there {verb} lost" if count else ""
