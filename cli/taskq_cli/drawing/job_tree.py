"""The picture of `taskq graph`."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from taskq import JobInfo
from taskq_cli.drawing.phrases import conditions, shown_state
from taskq_cli.drawing.table import Column, table
from taskq_cli.drawing.terminal import cell, state_cell

_COLUMNS = (Column("JOB", least=36), Column("STATE"), Column("RUNS", least=16, wraps=True))
_DEEPEST = 8


def job_tree(jobs: list[JobInfo], focus: str) -> list[Text]:
    """Each job hangs below the latest job that it depends on; the last column names them all."""
    rows = [
        [
            cell(branches, "dim") + cell(f"{job.id} {job.name}", "bold" if job.id == focus else ""),
            state_cell(shown_state(job)),
            cell(conditions(job)),
        ]
        for branches, job in _walk(jobs)
    ]
    return table(_COLUMNS, rows)


def _walk(jobs: list[JobInfo]) -> Iterator[tuple[str, JobInfo]]:
    shown = {job.id for job in jobs}
    children: dict[str | None, list[JobInfo]] = defaultdict(list)
    for job in jobs:
        parents = {dependency.id.partition("_")[0] for dependency in job.dependencies} & shown
        children[max(parents, key=int, default=None)].append(job)
    # A chain can be deeper than Python's stack.
    stack = [("", "", job) for job in reversed(children[None])]
    while stack:
        branches, below, job = stack.pop()
        yield branches, job
        below = below[: 2 * _DEEPEST]
        for position, child in enumerate(reversed(children[job.id])):
            branch, rest = ("├ ", "│ ") if position else ("└ ", "  ")
            stack.append((below + branch, below + rest, child))
