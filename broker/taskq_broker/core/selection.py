"""From ids and ranges, as users write them, to the jobs that exist."""

from collections.abc import Iterable

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_protocol import limits
from taskq_protocol.errors import Refused
from taskq_protocol.values.ids import IdRange, JobId, parse_id, parse_selector


class _TaskNumbers:
    """Finds the tasks of batch arrays by their job numbers. It reads each array once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._indices: dict[int, tuple[int, ...]] = {}

    def within(self, first: int, last: int) -> list[JobId]:
        """Of the one array that can have begun before `first`."""
        cluster = self._cluster
        if (array := cluster.archive.number_before(first)) is None:
            return []
        if array not in self._indices:
            found = cluster.look_up(array)
            self._indices[array] = found.template.numbered[:-1] if found else ()
        tasks = self._indices[array][first - array - 1 : last - array]
        return [JobId(array, task) for task in tasks]

    def existing(self, id: JobId) -> JobId | None:
        if self._cluster.tally(id):
            return id
        return next(iter(self.within(id.number, id.number)), None) if id.task is None else None


def named_by(cluster: Cluster, text: str) -> JobId:
    """The id as it is written, unless that is the number of a task."""
    id = parse_id(text)
    return _TaskNumbers(cluster).existing(id) or id


def existing(cluster: Cluster, texts: Iterable[str]) -> list[JobId]:
    """What these ids name, without any that names nothing."""
    numbers = _TaskNumbers(cluster)
    return [id for text in texts if (id := numbers.existing(parse_id(text)))]


def select(cluster: Cluster, selectors: Iterable[str]) -> Steps[dict[JobId, bool]]:
    """Each job once, and whether it was named rather than swept up by a range."""
    chosen: dict[JobId, bool] = {}
    looked_at, numbers = 0, _TaskNumbers(cluster)
    for text in selectors:
        selector = parse_selector(text)
        if isinstance(selector, JobId):
            if (found := numbers.existing(selector)) is None:
                raise unknown_job(cluster, selector)
            chosen[found] = True
            count = 1
        elif ids := _expand(cluster, selector, numbers):
            for id in ids:
                chosen.setdefault(id, False)
            count = len(ids)
        else:
            raise Refused(f"there is no job in the range {text}", "see `taskq list --all`")
        looked_at += count
        if looked_at > limits.JOBS_A_REQUEST:
            raise Refused(f"a request may name at most {limits.JOBS_A_REQUEST:,} jobs")
        if cluster.pace.due(count):
            yield
    return chosen


def without_overlap(chosen: dict[JobId, bool]) -> dict[JobId, bool]:
    """Leaves out tasks whose whole array was chosen too."""
    whole = {id.number for id in chosen if id.task is None}
    return {id: named for id, named in chosen.items() if id.task is None or id.number not in whole}


def unknown_job(cluster: Cluster, id: JobId) -> Refused:
    if id.task is not None and cluster.tally(id.whole):
        return Refused(f"job {id.number} has no task {id.task}", f"see `taskq show {id.number}`")
    return Refused(f"there is no job {id}", "see `taskq list --all`")


def _expand(cluster: Cluster, span: IdRange, task_numbers: _TaskNumbers) -> list[JobId]:
    within = range(span.first, span.last + 1)
    if span.array is None:
        numbers = cluster.archive.numbers(span.first, span.last, limits.JOBS_A_REQUEST + 1)
        numbers += [number for number in cluster.changes.created if number in within]
        return [*task_numbers.within(span.first, span.last), *map(JobId, numbers)]
    if unsaved := cluster.changes.created.get(span.array):
        tasks = [task for task in unsaved.jobs if task is not None and task in within]
    else:
        tasks = cluster.archive.tasks(span.array, span.first, span.last)
    return [JobId(span.array, task) for task in tasks]
