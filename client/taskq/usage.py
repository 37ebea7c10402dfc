"""The days that `usage` covers, and adding up its pages."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import get_args

from taskq.values import Duration, age, project_name, user_name
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.usage import GpuHours, Period, ShowUsage, Subject, UsagePage
from taskq_protocol.values.lookalikes import plain

Day = date | Duration

_PERIODS: tuple[Period, ...] = get_args(Period)
_SUBJECTS: tuple[Subject, ...] = get_args(Subject)


def usage_request(
    since: Day, until: Day | None, by: str | None, user: str | None, project: str | None
) -> ShowUsage:
    now = datetime.now(UTC)
    first = _day("--since", since, now)
    last = now.date() if until is None else _day("--until", until, now)
    if first > last:
        raise InvalidInput(f"--since {first} is after {last}", "the days are those of UTC")
    period, subject = read_split(by)
    return ShowUsage(
        first=first,
        last=last,
        by=period,
        per=subject,
        user=None if user is None else user_name(user),
        project=None if project is None else project_name("--project", project),
    )


def read_split(by: str | None) -> tuple[Period | None, Subject]:
    words = [] if by is None else [plain(word) for word in plain(str(by)).split(",")]
    period = next((each for each in _PERIODS if each in words), None)
    subject = next((each for each in _SUBJECTS if each in words), None)
    if set(words) - {period, subject}:
        raise InvalidInput(
            f"--by takes day, week or month, and user, project or node, not {by!r}",
            "for one of each, write --by project,month",
        )
    return period, subject or "user"


def gather_usage(ask: Callable[[ShowUsage], UsagePage], request: ShowUsage) -> list[GpuHours]:
    """In order of period, and within one, of GPU time allocated."""
    sums: dict[tuple[date, str], GpuHours] = {}
    while True:
        page = ask(request)
        if page.projects is None and (request.per != "user" or request.project):
            raise Refused(
                "the broker is an older taskq, and counts neither projects nor nodes",
                "upgrade it; for your personal server, run `taskq server restart`",
            )
        rows: list[GpuHours] = [*page.rows, *(page.projects or ()), *(page.nodes or ())]
        for row in rows:
            key = row.first_day, getattr(row, request.per) or ""
            if (total := sums.setdefault(key, row)) is not row:
                total.allocated_gpu_hours += row.allocated_gpu_hours
                total.used_gpu_hours += row.used_gpu_hours
                total.unmeasured_gpu_hours += row.unmeasured_gpu_hours
        if page.next is None:
            break
        request.resume = page.next
    for row in sums.values():
        if (measured := row.allocated_gpu_hours - row.unmeasured_gpu_hours) > 0:
            row.mean_gpu_load = round(100 * row.used_gpu_hours / measured, 1)
    order = sorted(sums, key=lambda key: (key[0], -sums[key].allocated_gpu_hours, key[1]))
    return [sums[key] for key in order]


def _day(option: str, given: Day, now: datetime) -> date:
    """A date, or the day that it was so long ago."""
    if isinstance(given, date):
        return given.astimezone(UTC).date() if isinstance(given, datetime) else given
    # The year comes first in each of these, so the order is plain.
    written = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", plain(str(given)))
    is_age = isinstance(given, timedelta) or re.fullmatch(
        r"[\d.]+ ?[A-Za-z].*|.*:.*:.*", plain(str(given))
    )
    seconds = age(option, given) if is_age else None
    with suppress(ValueError, OverflowError):
        if written:
            return date(*map(int, written.groups()))
        if seconds is not None:
            return (now - timedelta(seconds=seconds)).date()
    raise InvalidInput(
        f"{option}: {given!r} is not a day", "give a date such as 2030-01-31, or an age such as 7d"
    )
