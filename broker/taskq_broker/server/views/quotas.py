"""Limits and what is left of them, for `taskq quota` and `taskq doctor`. All of it is public."""

from collections.abc import Iterator, Sequence

from taskq_broker.core import membership
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.core.time_limits import limits_for
from taskq_broker.model.callers import Caller
from taskq_broker.model.policy import account_of
from taskq_broker.scheduler.allowance_wording import why_stranded
from taskq_broker.scheduler.relaying import named_relays
from taskq_protocol.errors import NotReady
from taskq_protocol.messages.checkups import Finding
from taskq_protocol.messages.quotas import ProjectInfo, QuotaInfo, ShowQuota
from taskq_protocol.values.moments import moment
from taskq_protocol.values.units import counted

_HOUR = 3600
_DIGITS = 6
_MOST_NAMED = 5


def quota_view(cluster: Cluster, caller: Caller, request: ShowQuota) -> Steps[QuotaInfo]:
    user = request.user or caller.user
    if user != caller.user:
        yield from membership.check_user(cluster, user)
    theirs = yield from membership.projects_of(cluster, user)
    scheduler, limits = cluster.scheduler, limits_for(cluster.config)
    quota, held = scheduler.policy.user_quota(user), scheduler.fair_share.gpus_held(user)
    of_shells = limits_for(cluster.config, shell=True).most
    names = (name for name in cluster.settings.projects if request.all or name in theirs)
    return QuotaInfo(
        user=user,
        max_gpus=quota.most if quota else None,
        gpus_held=round(held, _DIGITS),
        gpus_left=_left(quota.most if quota else None, held),
        default_time_seconds=limits.default.seconds if limits.default else None,
        max_time_seconds=limits.most.seconds if limits.most else None,
        max_shell_time_seconds=of_shells.seconds if of_shells else None,
        max_booking_seconds=float(cluster.config.max_booking or 0) or None,
        projects=[_project_view(cluster, name, theirs) for name in names],
    )


def _project_view(cluster: Cluster, name: str, theirs: Sequence[str]) -> ProjectInfo:
    project, budgets = cluster.settings.projects[name], cluster.scheduler.budgets
    held, balance = cluster.scheduler.fair_share.gpus_held(account_of(name)), budgets.balance(name)
    return ProjectInfo(
        name=name,
        member=name in theirs,
        default=name in theirs[:1],
        weight=project.weight,
        guaranteed_gpus=project.gpus,
        max_gpus=project.max_gpus,
        gpus_held=round(held, _DIGITS),
        gpus_left=_left(project.max_gpus, held),
        preemptible_gpus=round(max(0.0, balance.gpus - held), _DIGITS),
        gpu_hours=project.gpu_hours,
        gpu_hours_used=round(balance.used / _HOUR, _DIGITS),
        gpu_hours_committed=round(balance.committed / _HOUR, _DIGITS),
        gpu_hours_left=_left(project.gpu_hours, (balance.used + balance.committed) / _HOUR),
        renews_at=None if project.gpu_hours is None else moment(budgets.month.end),
    )


def _left(most: float | None, taken: float) -> float | None:
    return None if most is None else round(max(0.0, most - taken), _DIGITS)


def findings(cluster: Cluster) -> Steps[list[Finding]]:
    found = [*_of_guarantees(cluster), *_of_stranded_jobs(cluster), *_of_bookings(cluster)]
    try:
        unknown = yield from _unknown_names(cluster)
    except NotReady as error:
        return [*found, Finding("broker", "warning", error.message, error.hint)]
    if unknown:
        message = f"config.toml names users or groups that are not known: {_some(unknown)}"
        found.append(Finding("broker", "warning", message, "correct them, and run `taskq reload`"))
    return found


def _of_guarantees(cluster: Cluster) -> Iterator[Finding]:
    promised = sum(each.gpus for each in cluster.settings.projects.values())
    gpus = sum(count for gpu, count in cluster.scheduler.fleet.gpus.items() if not gpu.excluded)
    if promised > gpus:
        message = f"projects are guaranteed {counted(promised, 'GPU')}, and the nodes have {gpus}"
        yield Finding("queue", "warning", message, "lower `gpus` under [projects] in config.toml")


def _of_stranded_jobs(cluster: Cluster) -> Iterator[Finding]:
    by_cause: dict[str, set[int]] = {}
    scheduler, policy = cluster.scheduler, cluster.scheduler.policy
    queues = scheduler.backlog.queues.items() if policy.has_quotas or policy.has_budgets else ()
    for demand, queue in queues:
        if (why := why_stranded(scheduler, demand)) and not named_relays(cluster, demand):
            by_cause.setdefault(why, set()).update(it.number for it in queue[: _MOST_NAMED + 1])
    for why, numbers in by_cause.items():
        jobs = f"job{'s' * (len(numbers) > 1)} {_some([*map(str, sorted(numbers))])}"
        remedy = "raise the limit, or use `taskq update` or `taskq cancel`"
        yield Finding("queue", "warning", f"{jobs} can never start: {why}", remedy)


def _of_bookings(cluster: Cluster) -> Iterator[Finding]:
    for booking in cluster.bookings.unfinished(cluster.now.wall):
        if booking.project and booking.project not in cluster.settings.projects:
            message = f"booking {booking.id} is for {booking.holder}, which config.toml lacks"
            yield Finding("queue", "warning", message, f"`taskq unbook {booking.id}`")


def _unknown_names(cluster: Cluster) -> Steps[list[str]]:
    unknown, named = [], membership.users_named(cluster)
    for user in sorted(named - membership.users_seen(cluster)) if named else ():
        if not (yield from membership.identity_of(cluster, user)).exists:
            unknown.append(user)
    if groups := membership.groups_named(cluster):
        missing = (yield from membership.identity_of(cluster, "root", groups)).unknown_groups
        unknown += (f"@{group}" for group in sorted(missing))
    return unknown


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)
