"""A dependency graph in columns and rows: a job stands to the right of all that it waits for."""

from collections import defaultdict
from graphlib import TopologicalSorter
from statistics import fmean

from taskq import Graph, JobInfo
from taskq_cli.drawing.phrases import kind_of, shown_state

_MOST_JOBS = 80


def graph_view(graph: Graph, focus: str) -> dict[str, object]:
    jobs = {job.id: job for job in graph.jobs}
    # Dependencies on several tasks of an array make one arrow.
    arrows = {
        (source, job.id): kind_of(job, dependency)
        for job in graph.jobs
        for dependency in job.dependencies
        if (source := dependency.id.partition("_")[0]) in jobs
    }
    shown = _nearest(focus, list(arrows))
    arrows = {pair: kind for pair, kind in arrows.items() if shown.issuperset(pair)}
    places = _places(sorted(shown, key=int), list(arrows))
    return {
        "focus": focus,
        "jobs": [_box(jobs[id], *place) for id, place in places.items()],
        "arrows": [{"from": a, "to": b, "kind": kind} for (a, b), kind in arrows.items()],
        "complete": graph.complete and len(shown) == len(jobs),
    }


def _box(job: JobInfo, column: int, row: float) -> dict[str, object]:
    tasks = job.task_counts.total if job.task_counts else None
    place = {"column": column, "row": row}
    return {"id": job.id, "name": job.name, "state": shown_state(job), "tasks": tasks, **place}


def _nearest(focus: str, arrows: list[tuple[str, str]]) -> set[str]:
    neighbours = defaultdict(list)
    for source, target in arrows:
        neighbours[source].append(target)
        neighbours[target].append(source)
    found = [focus]
    for id in found:
        new = [other for other in neighbours[id] if other not in found]
        found += new[: _MOST_JOBS - len(found)]
    return set(found)


def _places(ids: list[str], arrows: list[tuple[str, str]]) -> dict[str, tuple[int, float]]:
    sources: dict[str, list[str]] = {id: [] for id in ids}
    for source, target in arrows:
        sources[target].append(source)
    depths: dict[str, int] = {}
    for id in TopologicalSorter(sources).static_order():
        depths[id] = 1 + max((depths[source] for source in sources[id]), default=-1)
    columns = defaultdict(list)
    for id in ids:
        columns[depths[id]].append(id)
    height = max(map(len, columns.values()))
    places: dict[str, tuple[int, float]] = {}
    for depth, column in sorted(columns.items()):
        column.sort(key=lambda id: fmean([places[source][1] for source in sources[id]] or [0]))
        top = (height - len(column)) / 2
        places |= {id: (depth, top + row) for row, id in enumerate(column)}
    return places
