"""Jobs as the page shows them, in the words of `taskq list` and `taskq show`."""

from taskq import Diagnosis, JobInfo
from taskq_cli.drawing.job_details import attempt_cells, job_facts
from taskq_cli.drawing.job_table import explanation, job_cells
from taskq_cli.web.log_window import LogWindow
from taskq_cli.web.source import Page

_ROW = ("id", "name", "user", "state", "gpus", "time", "detail")
_IN_THE_HEADING = ("job", "array", "name", "state", "warning", "tasks")


def page_view(page: Page) -> dict[str, object]:
    return {
        "jobs": list(map(_row, page.jobs)),
        "lately_ended": list(map(_row, page.lately_ended)),
        "next": page.next,
    }


def job_view(job: JobInfo, found: Diagnosis | None) -> dict[str, object]:
    facts = job_facts(job)
    if found:
        facts = {"cause": found.message, "sign": found.evidence, "try": found.remedy, **facts}
    return {
        **_row(job),
        "facts": [
            [label, str(value)]
            for label, value in facts.items()
            if label not in _IN_THE_HEADING and value not in (None, "")
        ],
        "attempts": [list(map(str, attempt_cells(attempt))) for attempt in job.attempts or []],
        "nodes": job.nodes,
        "array_id": job.array_id,
        "task_counts": job.task_counts,
    }


def log_view(window: LogWindow) -> dict[str, object]:
    lines, cut = window.lines()
    return {"lines": lines, "cut": cut, "attempt": window.chunk.attempt, "note": window.chunk.note}


def _row(job: JobInfo) -> dict[str, object]:
    cells = dict(zip(_ROW, map(str, job_cells(job)), strict=True))
    return {**cells, "why": explanation(job), "warnings": job.warnings}
