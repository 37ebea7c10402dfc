"""A dependency graph in Graphviz's language."""

from taskq import JobInfo
from taskq.text import printable
from taskq_cli.drawing.phrases import kind_of, shown_state

_FILLS = {
    "pending": "lightyellow",
    "running": "lightblue",
    "succeeded": "palegreen",
    "failed": "lightpink",
    "cancelled": "lightgray",
}


def to_dot(jobs: list[JobInfo]) -> str:
    lines = ["digraph taskq {", '  node [shape=box, style="rounded,filled"];']
    for job in jobs:
        state = shown_state(job)
        label = f"{job.id} {_escaped(job.name)}\\n{state}"
        lines.append(f'  "{job.id}" [label="{label}", fillcolor={_FILLS[state]}];')
    for job in jobs:
        for dependency in job.dependencies:
            source, is_task, _ = dependency.id.partition("_")
            kind = kind_of(job, dependency)
            label = f"{kind} {dependency.id}" if is_task else kind
            lines.append(f'  "{source}" -> "{job.id}" [label="{label}"];')
    return "\n".join([*lines, "}"])


def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
