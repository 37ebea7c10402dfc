"""In a play of the queue: the jobs that are on the machines, and when each leaves."""

import heapq
from math import inf
from typing import NamedTuple

from taskq_broker.model.jobs import Job
from taskq_broker.scheduler.cluster_view import ClusterView
from taskq_broker.scheduler.forecast.machines import Machine, Share, add

Places = list[tuple[Machine, Share]]


class Run(NamedTuple):
    end: float
    serial: int
    job: Job
    places: Places
    charge: tuple[float, int, bool] | None  # to fair share: GPUs, CPUs, and whether to the quota


class Runs:
    """A service that has users ends once they have."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self.ending: list[Run] = []  # a heap
        self.ends: dict[str, float] = {}  # of the attempts that are under way
        self.last_ends: dict[int, float] = {}  # by submission
        self.serving: dict[int, Run] = {}  # by number: the services that wait for their users
        self._users = {n: set(each) for n, each in cluster.services.users.items()}

    @property
    def next_end(self) -> float:
        return self.ending[0].end if self.ending else inf

    def occupy(self, run: Run) -> None:
        number = run.job.number
        if self._users.get(number) and not run.job.stopping:
            run = self.serving[number] = run._replace(end=inf)
            self._note_end(run)
        else:
            self._await_end(run)
        for machine, share in run.places:
            if self._cluster.submissions[number].spec_of(run.job).preemptible:
                add(machine.lent, share, 1)
            else:
                add(machine.free, share, -1)
                machine.leaving[run.serial] = run.end, share

    def end_next(self) -> Run:
        run = heapq.heappop(self.ending)
        for machine, share in run.places:
            if machine.leaving.pop(run.serial, None):
                add(machine.free, share, 1)
            else:
                add(machine.lent, share, -1)
        return run

    def leave_services(self, user: int, now: float) -> None:
        """All of that submission is over."""
        for service in self._cluster.submissions[user].needs:
            (users := self._users.get(service, set())).discard(user)
            if not users and (run := self.serving.pop(service, None)):
                self._await_end(run := run._replace(end=now + self._cluster.services.linger))
                self._note_end(run)

    def _await_end(self, run: Run) -> None:
        number = run.job.number
        self.last_ends[number] = max(run.end, self.last_ends.get(number, 0.0))
        heapq.heappush(self.ending, run)

    def _note_end(self, service: Run) -> None:
        if attempt := service.job.attempt:
            self.ends[attempt.key] = service.end
