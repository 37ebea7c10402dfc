"""Telling the tasks of a task file apart, in less room than their lines take."""

import re
from collections.abc import Iterable
from itertools import groupby

from taskq import JobInfo

_PIECE = re.compile(r"[^\s/]+[\s/]*|[\s/]+")


def task_labels(jobs: Iterable[JobInfo], room: int) -> dict[str, str]:
    """By id: the whole lines if they fit, and otherwise the words in which they differ."""
    labels: dict[str, str] = {}
    tasks = (job for job in jobs if job.from_file and job.array_id)
    arrays: dict[str | None, dict[str, str]] = {}
    for task in tasks:
        arrays.setdefault(task.array_id, {})[task.id] = task.command[-1]
    for lines in arrays.values():
        labels |= lines if max(map(len, lines.values())) <= room else _differences(lines)
    return labels


def _differences(lines: dict[str, str]) -> dict[str, str]:
    pieces = {id: _PIECE.findall(line) for id, line in lines.items()}
    common = set.intersection(*({each.strip() for each in it} for it in pieces.values()))
    short = {id: _without(common, each) or lines[id] for id, each in pieces.items()}
    # Lines may also differ in nothing but the order of their words.
    return short if len(set(short.values())) == len(set(lines.values())) else lines


def _without(common: set[str], pieces: list[str]) -> str:
    """An option stays with its value. It is empty if nothing would be left."""
    differs = [each.strip() not in common for each in pieces]
    if not any(differs):
        return ""
    stays = (
        own or (following and piece.startswith("-"))
        for piece, own, following in zip(pieces, differs, [*differs[1:], False], strict=True)
    )
    runs = groupby(zip(stays, pieces, strict=True), key=lambda pair: pair[0])
    return " ".join("".join(it for _, it in run).strip() if kept else "…" for kept, run in runs)
