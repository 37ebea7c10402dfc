"""The table of `taskq usage`."""

from rich.text import Text

from taskq_cli.drawing.table import Column, table
from taskq_cli.drawing.terminal import cell
from taskq_protocol.messages.usage import GpuHours

_LOW_LOAD = 25
_FIGURES = ("ALLOCATED", "USED", "LOAD", "UNMEASURED")


def usage_table(rows: list[GpuHours], subject: str) -> list[Text]:
    first, last = rows[0].first_day, rows[-1].last_day
    columns = [Column("FROM"), Column(subject.upper(), least=8)]
    columns += (Column(title, right=True) for title in _FIGURES)
    cells = [
        [cell(row.first_day), cell(getattr(row, subject) or "(none)"), *_figures([row])]
        for row in rows
    ]
    if len(rows) > 1:
        cells.append([cell(""), cell("total", "bold"), *_figures(rows)])
    shown = slice(
        0 if rows[-1].first_day != first else 1,
        None if any(round(row.unmeasured_gpu_hours, 2) for row in rows) else -1,
    )
    return [
        cell(f"GPU-hours from {first} to {last} (UTC)", "dim"),
        *table(columns[shown], [row[shown] for row in cells]),
    ]


def _figures(rows: list[GpuHours]) -> list[Text]:
    allocated = sum(row.allocated_gpu_hours for row in rows)
    used = sum(row.used_gpu_hours for row in rows)
    unmeasured = sum(row.unmeasured_gpu_hours for row in rows)
    if all(row.mean_gpu_load is None for row in rows) or allocated <= unmeasured:
        measured = [cell("-", "dim"), cell("-", "dim")]
    else:
        load = 100 * used / (allocated - unmeasured)
        measured = [_hours(used), cell(f"{load:.0f}%", "yellow" if load < _LOW_LOAD else "")]
    return [_hours(allocated), *measured, _hours(unmeasured)]


def _hours(hours: float) -> Text:
    return cell(f"{hours:,.2f}")
