"""Jobs as the page shows them, in the words of `taskq list` and `taskq show`."""

from taskq import Diagnosis, JobInfo
from taskq_cli.drawing.job_details import attempt_cells, job_facts
from taskq_cli.drawing.job_table import explanation, job_cells
from taskq_cli.drawing.phrases import shown_state
from taskq_cli.web.log_window import LogWindow
from taskq_cli.web.source import Page

_ROW = ("id", "name", "user", "state", "gpus", "time", "detail")
_IN_THE_HEADING = ("job", "array", "name", "state", "warning", "left out", "tasks")


def page_view(page: Page) -> dict[str, object]:
    return {
        "jobs": list(map(job_row, page.jobs)),
        "lately_ended": list(map(job_row, page.lately_ended)),
        "next": page.next,
    }


def job_view(job: JobInfo, found: Diagnosis | None) -> dict[str, object]:
    facts = job_facts(job)
    if found:
        facts = {"cause": found.message, "sign": found.evidence, "try": found.remedy, **facts}
    waits = shown_state(job) == "pending"
    if waits:
        del facts["why"]
    return {
        **job_row(job),
        "facts": [
            [label, str(value)]
            for label, value in facts.items()
            if label not in _IN_THE_HEADING and value not in (None, "")
        ],
        "attempts": [list(map(str, attempt_cells(attempt))) for attempt in job.attempts or []],
        "waits": job.message if waits else None,
        "nodes": job.nodes,
        "array_id": job.array_id,
        "task_counts": job.task_counts,
    }


def log_view(window: LogWindow) -> dict[str, object]:
    lines, cut = window.lines()
    news = {"attempt": window.chunk.attempt, "note": window.chunk.note}
    return {"lines": lines, "cut": cut, "filling": window.is_filling, **news}


def job_row(job: JobInfo) -> dict[str, object]:
    cells = dict(zip(_ROW, map(str, job_cells(job)), strict=True))
    warnings = list(filter(None, [*job.warnings, job.result_problem]))
    cells |= {"project": job.project} if job.project else {}
    return {**cells, "why": explanation(job), "warnings": warnings}
