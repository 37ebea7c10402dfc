"""The page of `taskq quota`."""

from rich.text import Text

from taskq import ProjectInfo, QuotaInfo
from taskq_cli.drawing.job_details import fact_table
from taskq_cli.drawing.table import Column, table, wrapped
from taskq_cli.drawing.terminal import cell
from taskq_protocol.values.units import format_duration, format_hours


def quota_report(info: QuotaInfo, *, all: bool) -> list[Text]:
    """`info` has every project, so that a user in none can be told that there are some."""
    shown = [each for each in info.projects if all or each.member]
    lines = fact_table(_facts(info, all=all))
    if shown:
        titles, *rows = project_rows(shown)
        columns = [Column(titles[0], least=8), *(Column(it, right=True) for it in titles[1:])]
        lines += [Text(), *table(columns, [list(map(cell, row)) for row in rows])]
    if note := budget_note(shown):
        lines.append(wrapped(cell(note, "dim")))
    return lines


def project_rows(projects: list[ProjectInfo]) -> list[list[str]]:
    """The titles, and then a row for each. A column in which none has anything is left out."""
    columns = {
        "PROJECT": [each.name for each in projects],
        "GPUS": [_count(each.gpus_held) for each in projects],
        "GUARANTEED": [_count(each.guaranteed_gpus or None) for each in projects],
        "MAX": [_count(each.max_gpus) for each in projects],
        "PREEMPTIBLE": [_count(each.preemptible_gpus or None) for each in projects],
        "WEIGHT": [f"{each.weight:g}" for each in projects],
        "GPU-HOURS": [_hours(each.gpu_hours_used) for each in projects],
        "COMMITTED": [_hours(_committed(each)) for each in projects],
        "BUDGET": [_hours(each.gpu_hours) for each in projects],
        "LEFT": [_hours(each.gpu_hours_left) for each in projects],
    }
    if set(columns["WEIGHT"]) == {"1"}:
        del columns["WEIGHT"]
    filled = ([title, *cells] for title, cells in columns.items() if set(cells) != {"-"})
    return list(map(list, zip(*filled, strict=True)))


def budget_note(projects: list[ProjectInfo]) -> str | None:
    if not (renewal := next((each.renews_at for each in projects if each.renews_at), None)):
        return "GPU-hours are this month's" if projects else None
    return f"GPU-hours are this month's; budgets renew on {renewal.astimezone():%Y-%m-%d %H:%M %Z}"


def _facts(info: QuotaInfo, *, all: bool) -> dict[str, object]:
    held, most = _count(info.gpus_held), info.max_gpus
    own = [each.name for each in info.projects if each.member]
    if len(own) > 1:
        own[0] += " (default)"
    none = "none" + "; --all lists them" * (not all) if info.projects else None
    default, longest, shell = (
        seconds and format_duration(seconds)
        for seconds in (
            info.default_time_seconds,
            info.max_time_seconds,
            info.max_shell_time_seconds,
        )
    )
    times = [default and f"{default} by default", longest and f"at most {longest}"]
    times.append(shell != longest and f"at most {shell} for a shell")
    booking = info.max_booking_seconds
    return {
        "user": info.user,
        "GPUs": f"{held} held; no limit"
        if most is None
        else f"{held} held of at most {most}; {_count(info.gpus_left)} left",
        "time limit": ", ".join(map(str, filter(None, times))) or "none",
        "bookings": booking and f"up to {format_duration(booking)}",
        "projects": ", ".join(own) or none,
    }


def _committed(project: ProjectInfo) -> float | None:
    return None if project.gpu_hours is None else project.gpu_hours_committed or None


def _count(gpus: float | None) -> str:
    return "-" if gpus is None else f"{round(gpus, 2):g}"


def _hours(hours: float | None) -> str:
    return "-" if hours is None else format_hours(hours)
