"""`default_time`, `max_time` and `max_shell_time`: the limit that a job has on taskq's nodes."""

from typing import NamedTuple

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.callers import Caller
from taskq_broker.model.demand import ANY_NODE
from taskq_broker.model.jobs import Job, LimitOrigin
from taskq_protocol.errors import Refused
from taskq_protocol.host.config import BrokerConfig
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values.units import format_duration


class TooLong(Refused):
    pass


class Bound(NamedTuple):
    seconds: float
    key: str  # of config.toml

    def __str__(self) -> str:
        return f"{format_duration(self.seconds)} ({self.key})"


class Limits(NamedTuple):
    default: Bound | None = None
    most: Bound | None = None


class Limit(NamedTuple):
    """One job's."""

    seconds: float | None
    origin: LimitOrigin | None = None

    @classmethod
    def of(cls, job: Job) -> "Limit":
        return cls(job.time_limit, job.limit_origin)


def limits_for(config: BrokerConfig, *, shell: bool = False) -> Limits:
    def least(*keys: str) -> Bound | None:
        bounds = (Bound(float(seconds), key) for key in keys if (seconds := getattr(config, key)))
        return min(bounds, default=None)

    if not (config.default_time or config.max_time or shell):
        return Limits()
    maxima = ("max_time", "max_shell_time") if shell else ("max_time",)
    return Limits(least("default_time", *maxima), least(*maxima))


def of_a_new_job(cluster: Cluster, caller: Caller, spec: JobSpec, *, force: bool) -> Limit:
    return _settled(spec, _limits(cluster, caller.user, spec), caller, force)


def of_a_changed_job(
    cluster: Cluster, caller: Caller, job: Job, spec: JobSpec, *, retimed: bool, force: bool
) -> Limit:
    """It keeps what it has, unless it is `retimed`, or moves between relays and nodes."""
    user, had = cluster.submissions[job.number].user, Limit.of(job)
    limits = _limits(cluster, user, spec)
    if limits != _limits(cluster, user, cluster.spec_of(job)):
        return _settled(spec, limits, caller, force)
    if not retimed:
        return had
    # No rule should stand in the way of giving time back.
    is_shortened = spec.time_limit and spec.time_limit <= (had.seconds or float("inf"))
    if is_shortened and had.origin == "granted":
        return Limit(spec.time_limit, "granted" if _exceeds(spec.time_limit or 0, limits) else None)
    if is_shortened and not job.ended and not (caller.admin and force):
        return Limit(spec.time_limit)
    return _settled(spec, limits, caller, force)


def renew(cluster: Cluster, job: Job) -> str | None:
    """A job that is run again goes by today's settings. To be called while editing it.

    It returns a note if its limit is now another.
    """
    limits = _limits(cluster, cluster.submissions[job.number].user, cluster.spec_of(job))
    before, bound = job.time_limit, None
    if job.stated_limit is None:
        bound = limits.default
        job.time_limit, job.limit_origin = (bound.seconds, "default") if bound else (None, None)
    elif job.limit_origin != "granted" and limits.most and _exceeds(job.stated_limit, limits):
        bound, job.time_limit = limits.most, limits.most.seconds
    return f"job {job.id} is now limited to {bound}" if bound and before != bound.seconds else None


def on_new_node(cluster: Cluster, name: str) -> None:
    """A job that named it when that was only a relay's name has met no limit so far."""

    def is_its_only_node(spec: JobSpec) -> bool:
        return {each for each in spec.on if each == ANY_NODE or each in cluster.nodes} == {name}

    for submission in list(cluster.submissions.values()):
        if any(map(is_its_only_node, (submission.spec, *submission.revised_specs().values()))):
            for job in submission.jobs.values():
                if not job.ended and is_its_only_node(submission.spec_of(job)):
                    with cluster.editing(job):
                        renew(cluster, job)


def note_on_default(cluster: Cluster, user: str, spec: JobSpec) -> str | None:
    default, most = _limits(cluster, user, spec)
    if spec.time_limit or not default:
        return None
    more = f"; the most is {format_duration(most.seconds)}" if most and most != default else ""
    return f"with no --time, it is limited to {default}{more}"


def _limits(cluster: Cluster, user: str, spec: JobSpec) -> Limits:
    """A job that can only go to relays is left to their schedulers."""
    if spec.on and all(name not in cluster.nodes and cluster.relay(user, name) for name in spec.on):
        return Limits()
    return limits_for(cluster.config, shell=_is_interactive(spec))


def _is_interactive(spec: JobSpec) -> bool:
    batch = spec.batch
    is_slurms = batch is not None and (batch.made_by == "salloc" or "pty" in batch.options)
    return bool(spec.terminal_host) or is_slurms


def _exceeds(seconds: float, limits: Limits) -> bool:
    return limits.most is not None and seconds > limits.most.seconds


def _settled(spec: JobSpec, limits: Limits, caller: Caller, force: bool) -> Limit:
    if not spec.time_limit:  # a node takes zero for no limit, so the scheduler must too
        return Limit(limits.default.seconds, "default") if limits.default else Limit(None)
    if not _exceeds(spec.time_limit, limits):
        return Limit(spec.time_limit)
    if caller.admin and force:
        return Limit(spec.time_limit, "granted")
    is_shell = _is_interactive(spec)
    ways = "ask for less" if is_shell else "ask for less, or run it in slices with --requeue"
    more = "taskq's --force allows more" if caller.admin else "an administrator can allow more"
    raise TooLong(
        f"the time limit of {format_duration(spec.time_limit)} is more than "
        f"a {'shell' if is_shell else 'job'} may have, which is {limits.most}",
        f"{ways}; {more}",
    )
