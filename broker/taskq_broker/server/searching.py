"""Finding the jobs that pass a listing's filter, by what their viewer may see of them."""

import re
from collections.abc import Callable, Iterator
from fnmatch import translate
from typing import NamedTuple

from taskq_broker.core.changes import stored_jobs
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Outline, Submission
from taskq_protocol import limits
from taskq_protocol.messages.relays import shown_name
from taskq_protocol.messages.requests import JobFilter, ListJobs
from taskq_protocol.values.ids import JobId, parse_id

_TASKS_A_READ = 500


class Passed(NamedTuple):
    """What did not match. A page may end here, so a search that finds little is still short."""

    id: JobId


class Found(NamedTuple):
    submission: Submission
    job: Job | None  # None for all of it, folded


class Search:
    def __init__(
        self,
        ledger: Ledger,
        request: ListJobs,
        only: JobFilter,
        submission: Callable[[JobId], Submission],
        sees_all_of: Callable[[str], bool],
    ) -> None:
        self._ledger, self._request, self._only = ledger, request, only
        self._submission, self._sees_all_of = submission, sees_all_of
        self._pattern = re.compile(translate(only.name or "*"))

    def __iter__(self) -> Iterator[Found | Passed]:
        after = parse_id(self._request.after) if self._request.after else None
        for number, user, outline in self._outlines(after):
            name, id = outline.spec.name, JobId(number)
            is_misnamed = outline.has_one_name and not self._takes(name)
            is_elsewhere = not outline.revisions and not self._takes_project(outline.spec.project)
            if is_misnamed or is_elsewhere or not self._takes_folder(user, outline):
                yield Passed(id)
                continue
            submission = self._submission(id)
            tasks_differ = self._only.node is not None or (self._only.project and outline.revisions)
            if self._request.fold_arrays and self._takes(name) and not tasks_differ:
                yield Found(submission, None)
            else:
                resumed = after.task if after and after.number == number else None
                yield from self._among_jobs(submission, resumed)

    def _outlines(self, after: JobId | None) -> Iterator[tuple[int, str, Outline]]:
        request, backwards = self._request, self._only.backwards
        first, last = 0, limits.NUMBER
        if request.array:
            first = last = self._submission(parse_id(request.array)).number
        if after and backwards:
            last = min(last, after.number - (after.task is None))
        elif after:
            first = max(first, after.number + (after.task is None))
        return self._ledger.outlines(
            first, last, request.states, request.user, self._only.since, backwards=backwards
        )

    def _among_jobs(self, submission: Submission, after: int | None) -> Iterator[Found | Passed]:
        """The tasks of a sweep may each have a name of their own."""
        takes_all = self._only.name in (None, submission.spec.name)
        takes_all = takes_all and not submission.template.revisions
        number, states = submission.number, self._request.states
        for jobs in stored_jobs(self._ledger, number, states, after, _TASKS_A_READ):
            for job in jobs:
                if not (
                    self._is_on_the_node(job)
                    and self._takes_project(submission.spec_of(job).project)
                    and (takes_all or self._takes(submission.name_of(job)))
                ):
                    yield Passed(job.id)
                elif self._request.fold_arrays:
                    yield Found(submission, None)
                    return
                else:
                    yield Found(submission, job)

    def _takes(self, name: str) -> bool:
        """A name with brackets in it can be given as it is."""
        return name == self._only.name or bool(self._pattern.match(name))

    def _takes_project(self, project: str | None) -> bool:
        return self._only.project in (None, project)

    def _is_on_the_node(self, job: Job) -> bool:
        if self._only.node is None:
            return True
        placements = job.attempts[-1].placements if job.attempts and not job.waiting else ()
        return any(shown_name(each.node) == self._only.node for each in placements)

    def _takes_folder(self, user: str, outline: Outline) -> bool:
        if not self._only.folder:
            return True
        spellings = outline.spec.submitted_from or (outline.spec.cwd,)
        return self._sees_all_of(user) and any(each in self._only.folder for each in spellings)
