"""A listing as CSV, in which a spreadsheet takes numbers for numbers and text for text."""

import csv
import json
import re
import sys
from datetime import datetime
from operator import attrgetter

from taskq import JobInfo
from taskq.columns import JOB_COLUMNS, Column, own_columns
from taskq.sorting import NUMBER
from taskq.text import printable
from taskq_cli.output import timestamp
from taskq_protocol.messages.usage import GpuHours

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_FORMULA = re.compile(r"\s*['=+\-@\uff1d\uff0b\uff0d\uff20]")
# What it would make a number, a date, a time or an amount of.
_CONVERTED = re.compile(
    rf"[\s($]*\.?\d[\d\s.,:/%)-]*(?:e[-+]?\d+|[ap]m|{_MONTH}[\d\s,/-]*)?\s*|{_MONTH}[\s./-]*\d[\d\s,/-]*",
    re.IGNORECASE,
)
# Leading zeros, and more digits than it keeps.
_DAMAGED = re.compile(r"\+.*|-?0\d.*|-?\d{16,}")


def print_csv(jobs: list[JobInfo]) -> None:
    id, state, *others = JOB_COLUMNS.values()
    lines = [Column("job", "command", _line)] if any(job.from_file for job in jobs) else []
    own = own_columns(jobs)
    if any(job.project for job in jobs):
        is_shadowed = any(column.key == "project" for column in own)
        others.append(Column("job", "project", attrgetter("project"), is_shadowed))
    columns = [id, state, *lines, *own, *others]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_as_text(column.title) for column in columns)
    writer.writerows([_field(column, column.of(job)) for column in columns] for job in jobs)


def print_usage_csv(rows: list[GpuHours], subject: str) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([subject, *GpuHours.__struct_fields__])
    for row in rows:
        figures = (getattr(row, name) for name in GpuHours.__struct_fields__)
        cells = (f"{each:.6f}" if isinstance(each, float) else each for each in figures)
        writer.writerow([_as_text(getattr(row, subject) or ""), *cells])


def _line(job: JobInfo) -> str | None:
    return job.command[-1] if job.from_file else None


def _field(column: Column, value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return timestamp(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Parameters are all text, and so are ids.
    untyped = column.group == "params" or column.full_name == "job.id"
    is_number = NUMBER.fullmatch(text) and (untyped or not isinstance(value, str))
    return text if is_number and not _DAMAGED.fullmatch(text) else _as_text(text)


def _as_text(text: str) -> str:
    """An apostrophe is the spreadsheets' own mark for text."""
    text = "\n".join(map(printable, text.split("\n")))
    return f"'{text}" if _FORMULA.match(text) or _CONVERTED.fullmatch(text) else text
