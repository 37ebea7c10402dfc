"""What attempts used, as clients are shown it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache
from itertools import chain

from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.accounting import GpuTime, Heading, itemised_time, mean_load
from taskq_protocol.messages.usage import (
    AttemptUsage,
    Consumption,
    ShowUsage,
    UsagePage,
    UserUsage,
)
from taskq_protocol.values.units import MIB

_EPOCH = date(1970, 1, 1)
_HOUR = 3600
# A page is small enough that scheduling does not wait for it.
_PAGE_ROWS = 2000


def attempt_usage(figures: list[Consumption]) -> AttemptUsage | None:
    if not figures:
        return None
    cpu = [each.cpu_seconds for each in figures if each.cpu_seconds is not None]
    memory = [each.peak_memory // MIB for each in figures if each.peak_memory is not None]
    gpu_memory = [each.peak_gpu_mib for each in figures if each.peak_gpu_mib is not None]
    load = mean_load(figures)
    return AttemptUsage(
        cpu_seconds=round(sum(cpu), 3) if cpu else None,
        peak_memory_mib=max(memory, default=None),
        peak_gpu_memory_mib=max(gpu_memory, default=None),
        mean_gpu_load=None if load is None else round(100 * load, 1),
    )


def usage_by_user(cluster: Cluster, ledger: Ledger, request: ShowUsage) -> UsagePage:
    first, end = ((request.resume or request.first) - _EPOCH).days, (request.last - _EPOCH).days
    cut = ledger.day_of_gpu_time(first, _PAGE_ROWS)
    last = end if cut is None else min(cut, end)
    period_of = cache(lambda day: _period(request, _EPOCH + timedelta(day)))
    sums: defaultdict[tuple[tuple[date, date], str], GpuTime] = defaultdict(GpuTime)
    for (day, user, _, _), time in chain(ledger.gpu_time(first, last), _under_way(cluster)):
        if first <= day <= last and request.user in (None, user):
            sums[period_of(day), user].add(time)
    rows = [_row(user, *period, time) for (period, user), time in sums.items()]
    return UsagePage(rows, _EPOCH + timedelta(last + 1) if last < end else None)


def _under_way(cluster: Cluster) -> Iterator[tuple[Heading, GpuTime]]:
    tenants = (tenant for node in cluster.nodes.values() for tenant in node.tenants.values())
    for job in {tenant.job.id: tenant.job for tenant in tenants if tenant.job}.values():
        if attempt := job.attempt:
            user, project = cluster.submissions[job.number].user, cluster.spec_of(job).project
            yield from itemised_time(user, project, attempt, cluster.nodes, cluster.now.wall)


def _period(request: ShowUsage, day: date) -> tuple[date, date]:
    first, last = request.first, request.last
    if request.by == "day":
        first = last = day
    elif request.by == "week":
        first = day - timedelta(day.weekday())
        last = first + timedelta(6)
    elif request.by == "month":
        first = day.replace(day=1)
        last = (first + timedelta(31)).replace(day=1) - timedelta(1)
    return max(first, request.first), min(last, request.last)


def _row(user: str, first: date, last: date, time: GpuTime) -> UserUsage:
    return UserUsage(
        user=user,
        first_day=first,
        last_day=last,
        allocated_gpu_hours=time.allocated / _HOUR,
        used_gpu_hours=time.used / _HOUR,
        unmeasured_gpu_hours=max(0.0, time.allocated - time.measured) / _HOUR,
    )
