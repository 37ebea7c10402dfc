"""Asking the broker for jobs, as Slurm's records."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import msgspec

from taskq import Client, JobInfo
from taskq.submit.slurm.partitions import default_name
from taskq_cli.slurm.records import Record
from taskq_protocol.messages.surveys import SurveyJobs

MIN_JOB_AGE = 300  # for so many seconds, squeue and scontrol show a job that has ended

_ID = re.compile(r"([0-9]{1,15})(?:_(?:([0-9]{1,15})|\[([-,0-9]+)(?:%[0-9]+)?\]|\*))?")
_MOST_TASKS_NAMED = 100_000


def open_client() -> Client:
    """Clients poll with these commands, which is no reason to start a server that was stopped."""
    return Client(undo_stop=False)


def lately() -> float:
    return time.time() - MIN_JOB_AGE


def split_list(text: str) -> list[str]:
    """At commas, except within brackets."""
    return [item.strip() for item in re.findall(r"(?:\[[^\]]*\]|[^,])+", text) if item.strip()]


def job_ids(text: str) -> list[str] | None:
    """What `12`, `12_3` or `12_[3-5]` names. None if it is no id."""
    if not (match := _ID.fullmatch(text)):
        return None
    number, task, ranges = int(match[1]), match[2], match[3]
    if ranges is None:
        return [str(number) if task is None else f"{number}_{int(task)}"]
    ids: list[str] = []
    for each in ranges.split(","):
        if not (ends := re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", each)):
            return None
        tasks = range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        if not 0 < len(tasks) <= _MOST_TASKS_NAMED - len(ids):
            return None
        ids += (f"{number}_{task}" for task in tasks)
    return ids


class Finder:
    def __init__(self, client: Client) -> None:
        self._client = client

    def records(self, request: SurveyJobs) -> Iterator[Record]:
        """In order of id, with an array's waiting tasks after its others."""
        whole = {id for id in request.ids if "_" not in id}
        for number, group in groupby(self._found(request), lambda it: it[0].array_number):
            folded: dict[int, Record] = {}
            for record, kind in group:
                if not record.tasks:
                    yield record
                elif (first := folded.setdefault(kind, record)) is not record:
                    first.tasks += record.tasks
            for record in folded.values():
                yield record if not request.ids or str(number) in whole else _as_named(record)

    def _found(self, request: SurveyJobs) -> Iterator[tuple[Record, int]]:
        for page in self._client.survey(request):
            for it in page.found:
                partition = self._partition_of(it.job)
                record = Record(
                    it.job, partition, page.now, it.tasks, it.limit, it.throttled, it.paths
                )
                yield record, it.kind

    def _partition_of(self, job: JobInfo) -> str:
        return (job.batch and job.batch.partition) or self._default_partition

    @cached_property
    def _default_partition(self) -> str:
        return default_name(self._client.nodes())


def _as_named(record: Record) -> Record:
    """Waiting tasks that were asked for one by one, and not by their array."""
    if record.tasks[1:]:
        return replace(record, limit=None)
    is_its_own = record.tasks == [record.job.array_index]
    return replace(record, tasks=[]) if is_its_own else next(unfolded([record]))


def unfolded(records: Iterable[Record]) -> Iterator[Record]:
    """A record for each task. As in Slurm, those that wait have their array's number."""
    for record in records:
        if not record.tasks:
            yield record
        for task in record.tasks:
            id = f"{record.array_number}_{task}"
            job = msgspec.structs.replace(record.job, id=id, array_index=task, task_number=None)
            yield replace(record, job=job, tasks=[])
