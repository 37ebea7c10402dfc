"""The jobs that a wait for all counts though they have ended, so that a quick failure is not lost.

Like a shell's own `wait`, it answers for what has happened since its caller began, and only once.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from taskq.callers import Caller
from taskq.discovery import Route
from taskq.listing import list_jobs
from taskq_protocol.host.files import write_durably
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.own_jobs import OwnJobs
from taskq_protocol.messages.requests import JobPage, ListJobs

# A terminal stays open for weeks. There, a pause this long between submits ends a batch.
_PAUSE_SECONDS = 300.0
_FIRST_LOOK = 16
_MARKS_KEPT = 200


class Marks(NamedTuple):
    """When each caller's last wait returned. A mark that is lost only has a job counted again."""

    file: Path
    route: Route

    def of(self, caller: str) -> float:
        return self._read().get(self._key(caller), 0.0)

    def set(self, caller: str, at: float) -> None:
        marks = self._read() | {self._key(caller): at}
        kept = sorted(marks.items(), key=lambda mark: mark[1])[-_MARKS_KEPT:]
        with suppress(OSError):
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_durably(self.file, msgspec.json.encode(dict(kept)))

    def _key(self, caller: str) -> str:
        return f"{caller} {self.route.identity}"

    def _read(self) -> dict[str, float]:
        try:
            return msgspec.json.decode(self.file.read_bytes(), type=dict[str, float])
        except (OSError, msgspec.DecodeError):
            return {}


class Unreported(NamedTuple):
    caller: str
    ids: list[str]


def unreported(
    ask: Callable[[ListJobs, type[JobPage]], JobPage],
    own: OwnJobs,
    line: list[Caller],
    marks: Marks,
    *,
    for_shell: bool,
) -> Unreported:
    request = ListJobs(user=own.user, fold_arrays=True)
    recent = _FIRST_LOOK
    while True:
        request.recent = recent
        jobs = list(list_jobs(ask, request))
        caller = _shell(own, jobs, line) if for_shell else line[0]
        if (mark := marks.of(caller.name)) > own.now:  # the clock has been set back
            mark = 0.0
        ends = [(job, job.ended_at.timestamp()) for job in jobs if job.ended and job.ended_at]
        horizon = max(caller.earliest, mark) - _PAUSE_SECONDS
        if len(ends) < recent or any(end < horizon for _, end in ends):
            ids = [job.id for job, end in ends if end > mark and _is_since(caller, job, end)]
            return Unreported(caller.name, ids)
        recent *= 8


def _is_since(caller: Caller, job: JobInfo, end: float) -> bool:
    """A script may begin a moment after the last one's job has ended, or before its own first."""
    return end > caller.latest or job.submitted_at.timestamp() >= caller.earliest


def _shell(own: OwnJobs, jobs: list[JobInfo], line: list[Caller]) -> Caller:
    """The nearest that was there for a submit, as `timeout` or a subshell was not."""
    this, *above = line
    submits = sorted(at for job in jobs if (at := job.submitted_at.timestamp()) <= this.latest)
    for caller in above if submits else ():
        if caller.latest <= submits[-1]:
            batch = _batch_start(submits) if caller.is_a_prompt else 0.0
            return _since(batch, caller.name) if batch > caller.latest else caller
    # As through `ssh HOST taskq wait --all`.
    return line[-1] if own.calling else _since(own.now - _PAUSE_SECONDS)


def _since(start: float, name: str = "") -> Caller:
    return Caller(name, start, start, is_a_prompt=False)


def _batch_start(submits: list[float]) -> float:
    start = submits[-1]
    for at in reversed(submits):
        if start - at > _PAUSE_SECONDS:
            break
        start = at
    return start
