"""Times, sizes and lists of tasks, as Slurm prints them."""

import os
from datetime import date, datetime
from itertools import pairwise

from taskq_protocol.slurm.amounts import ranges

_UNITS = "KMGTP"
_STEPPED_FROM = 11  # so many tasks at even steps are written as 0-100:10


def moment(at: datetime | None, absent: str = "Unknown") -> str:
    if at is None:
        return absent
    at, layout = at.astimezone(), os.environ.get("SLURM_TIME_FORMAT", "")
    if layout == "relative":
        return at.strftime(_relative((at.date() - date.today()).days))
    return at.strftime(layout if "%" in layout else "%Y-%m-%dT%H:%M:%S")


def _relative(days: int) -> str:
    near = {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}
    far = "%-d %b %Y" if abs(days) > 365 else "%a %H:%M" if 0 < days < 7 else "%-d %b %H:%M"
    return near.get(days, far)


def span(seconds: int | None) -> str:
    """As 01:02:03, or 4-01:02:03."""
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def short_span(seconds: int | None) -> str:
    """As 2:03, or 1:02:03."""
    if seconds is None or seconds >= 86400:
        return span(seconds)
    return span(seconds).removeprefix("00:").removeprefix("0")


def size(mib: int, unit: str | None = None) -> str:
    """In `unit`, or else in the largest that holds it exactly."""
    amount, at = float(mib), _UNITS.index("M")
    if unit:
        amount, at = amount * 1024.0 ** (at - _UNITS.index(unit)), _UNITS.index(unit)
    while not unit and amount >= 1024 and amount % 512 == 0 and at < len(_UNITS) - 1:
        amount, at = amount / 1024, at + 1
    return f"{amount:.{0 if amount.is_integer() else 2}f}{_UNITS[at]}" if amount else "0"


def task_list(tasks: list[int]) -> str:
    """Slurm would cut it at 64 characters, which its clients cannot read."""
    steps = {later - earlier for earlier, later in pairwise(tasks)}
    if len(tasks) >= _STEPPED_FROM and len(steps) == 1 and steps != {1}:
        return f"{tasks[0]}-{tasks[-1]}:{steps.pop()}"
    return ranges(tasks)


def pairs(values: dict[str, object]) -> str:
    """As Slurm lists resources: cpu=4,mem=2G. Those that are nothing are left out."""
    return ",".join(f"{name}={value}" for name, value in values.items() if value not in (0, "0"))
