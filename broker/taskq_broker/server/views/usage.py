"""What attempts used, as clients are shown it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache
from itertools import chain
from typing import Any

from taskq_broker.core import membership
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.accounting import GpuTime, Heading, itemised_time, mean_load
from taskq_protocol.messages.usage import (
    AttemptUsage,
    Consumption,
    NodeUsage,
    ProjectUsage,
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


def usage_page(cluster: Cluster, ledger: Ledger, request: ShowUsage) -> Steps[UsagePage]:
    if request.user is not None and request.resume is None:
        yield from membership.check_user(cluster, request.user)
    if request.project is not None:
        membership.check_project(cluster, request.project)
    first, end = ((request.resume or request.first) - _EPOCH).days, (request.last - _EPOCH).days
    cut = ledger.day_of_gpu_time(first, _PAGE_ROWS)
    last = end if cut is None else min(cut, end)
    period_of = cache(lambda day: _period(request, _EPOCH + timedelta(day)))
    sums: defaultdict[tuple[tuple[date, date], str], GpuTime] = defaultdict(GpuTime)
    for heading, time in chain(ledger.gpu_time(first, last), _under_way(cluster)):
        is_asked = request.user in (None, heading.user) and request.project in (
            None,
            heading.project,
        )
        if is_asked and first <= heading.day <= last:
            sums[period_of(heading.day), getattr(heading, request.per)].add(time)
    rows = [(name, _figures(*period, time)) for (period, name), time in sums.items()]
    return UsagePage(
        rows=[UserUsage(name, **its) for name, its in rows if request.per == "user"],
        next=_EPOCH + timedelta(last + 1) if last < end else None,
        projects=[
            ProjectUsage(name or None, **its) for name, its in rows if request.per == "project"
        ],
        nodes=[NodeUsage(name or None, **its) for name, its in rows if request.per == "node"],
    )


def _under_way(cluster: Cluster) -> Iterator[tuple[Heading, GpuTime]]:
    for job in cluster.jobs_on_nodes():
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


def _figures(first: date, last: date, time: GpuTime) -> dict[str, Any]:
    return {
        "first_day": first,
        "last_day": last,
        "allocated_gpu_hours": time.allocated / _HOUR,
        "used_gpu_hours": time.used / _HOUR,
        "unmeasured_gpu_hours": max(0.0, time.allocated - time.measured) / _HOUR,
    }
