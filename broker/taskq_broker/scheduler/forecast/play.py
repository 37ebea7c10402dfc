"""The queue played forward, as if no more jobs came and each took the time that is expected.

It keeps the scheduler's order, quotas and budgets, and one reservation, but does not pack.
"""

import copy
import heapq
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from math import inf
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.policy import Quota
from taskq_broker.scheduler.allowances import is_guaranteed, is_ruled_out, line_up, quota_exceeded
from taskq_broker.scheduler.forecast.ends import length, likely_end, run_time
from taskq_broker.scheduler.forecast.machines import Machine, Machines, Needs, Room, Share, add
from taskq_broker.scheduler.forecast.releases import Releases
from taskq_broker.scheduler.forecast.spending import Spending
from taskq_broker.scheduler.ordering import QueueEntry, Queues
from taskq_broker.scheduler.run_times import RunTime
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.values.ids import JobId

# A step is about as much work as trying one job on one machine.
_MOST_STEPS = 20_000
_STEPS_A_JOB = 10
_MOST_PAUSES = _MOST_STEPS // _STEPS_A_JOB
_MACHINES_WEIGHED = 16

_Places = list[tuple[Machine, Share]]


class _Run(NamedTuple):
    end: float
    serial: int
    job: Job
    places: _Places
    charge: tuple[float, int, bool] | None  # to fair share: GPUs, CPUs, and whether to the quota


class _Reservation(NamedTuple):
    entry: QueueEntry
    demand: Demand
    ready: float
    slack: dict[Machine, Room]


class _Search:
    """The machines that may have room for a demand. Only one that a job has left can join them."""

    def __init__(self, needs: Needs, machines: Iterable[Machine]) -> None:
        self.needs, self.seen = needs, 0
        self.machines = dict.fromkeys(machines)


class Play:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self.machines = Machines(scheduler.fleet, self._cluster.nodes.values())
        self.now = self._cluster.now.wall  # and once it is over, the horizon
        self.starts: dict[JobId, float] = {}
        self.ends: dict[str, float] = {}  # of the attempts that are under way
        self.last_ends: dict[int, float] = {}  # by submission
        self.started: Counter[int] = Counter()  # by submission
        self.taken: Counter[Demand] = Counter()  # from the front of each real queue
        self.steps = 0

        self._fair_share = copy.deepcopy(scheduler.fair_share)
        self.spending = Spending(scheduler)
        self._releases = Releases(scheduler)
        self._pauses = deque(islice(self._cluster.pauses, _MOST_PAUSES))
        self._beginnings = deque(islice(self._cluster.beginnings, _MOST_PAUSES))
        self._openings = deque(self._cluster.bookings.openings(self.now))
        self._queues = Queues()
        self._searches: dict[Demand, _Search] = {}
        self._not_full_at_first: list[Machine] = []
        self._run_times: dict[tuple[Demand, str], RunTime] = {}
        self._vacated: list[Machine] = []
        self._runs: list[_Run] = []
        self._serials = count()
        self._admitted = 0
        self._reservation: _Reservation | None = None
        self._serving: dict[int, _Run] = {}  # by number: services that end with their users
        self._users = {n: set(each) for n, each in self._cluster.services.users.items()}

    def run(self) -> None:
        starting = self._take_attempts()
        self._not_full_at_first = [each for each in self.machines.values() if each.has_idle_gpu]
        self._take_queues()
        setting_up, self.steps = self.steps, 0
        for job in starting:
            self._admit(self._releases.by_start_of(job))
        while True:
            admitted = self._admitted
            self._pass()
            if self._is_spent or (self._admitted == admitted and not self._advance()):
                break
        self.steps += setting_up

    def still_running(self) -> Iterator[tuple[float, float, int]]:
        """The end, the GPUs and the CPUs of each job that is on the machines at the horizon."""
        return ((run.end, *run.charge[:2]) for run in self._runs if run.charge and run.places)

    @property
    def _is_spent(self) -> bool:
        return self.steps > _MOST_STEPS

    def _take_attempts(self) -> list[Job]:
        """Returns the jobs that are about to start."""
        runs: dict[str, _Run] = {}
        for node in self._cluster.nodes.values():
            machine = self.machines.get(node.name)
            self.steps += _STEPS_A_JOB * (1 + len(node.tenants))
            for key, tenant in node.tenants.items():
                _, job, attempt = tenant
                if job is None or attempt is None or (attempt.relayed and not attempt.started_at):
                    continue
                if attempt is not job.attempt:  # it has been given up, and is being stopped
                    continue
                if key not in runs:
                    end = self.ends[key] = likely_end(job, attempt, self._run_time(job), self.now)
                    spec = self._cluster.submissions[job.number].spec_of(job)
                    cpus = spec.cpus * len(attempt.placements)
                    charge = None if node.relay else (attempt.gpus, cpus, not attempt.preemptible)
                    runs[key] = _Run(end, next(self._serials), job, [], charge)
                if machine:
                    runs[key].places.append((machine, machine.share_of(tenant)))
        for run in runs.values():
            self._occupy(run)
        starting = [run.job for run in runs.values() if run.job.state == "pending"]
        warming = (run.job for run in self._serving.values() if run.job.state == "running")
        return starting + [job for job in warming if not self._cluster.services.serving(job.number)]

    def _run_time(self, job: Job) -> RunTime:
        submission = self._cluster.submissions[job.number]
        key = submission.demand_of(job), submission.spec_of(job).name
        if (run := self._run_times.get(key)) is None:
            run = self._run_times[key] = run_time(self._scheduler, job)
        return run

    def _take_queues(self) -> None:
        scheduler = self._scheduler
        for demand, queue in scheduler.backlog.queues.items():
            self._queues.add(queue[0], demand)
            self.steps += _STEPS_A_JOB
        if (real := scheduler.plan.reservation) and real.entry in self._queues.get(real.demand, ()):
            kept = [self.machines[name] for name in real.nodes if name in self.machines]
            self._reserve(real.entry, real.demand, kept)

    def _advance(self) -> bool:
        """To the next moment at which something happens, if there is one."""
        runs, pauses, real = self._runs, self._pauses, self._cluster.now
        pause_end = real.wall + self._cluster.pauses.left(pauses[0], real) if pauses else inf
        begin = self._beginnings[0][0] if self._beginnings else inf
        opening = self._openings[0] if self._openings and self._queues else inf
        moment = min(runs[0].end if runs else inf, pause_end, begin, opening, self.spending.renewal)
        if moment == inf:
            return False
        self.now = max(self.now, moment)
        self.spending.advance(self.now)
        while self._openings and self._openings[0] <= self.now:
            self._openings.popleft()
        if pause_end == moment:
            id = pauses.popleft()
            if not (job := self._cluster.submissions[id.number].jobs[id.task]).held:
                self._admit(self._releases.within_limit(job))
        if begin == moment:
            self._admit(self._releases.by_begin_of(self._beginnings.popleft()[1]))
        while runs and runs[0].end <= self.now and not self._is_spent:
            self._end(heapq.heappop(runs))
        return True

    def _admit(self, jobs: Iterable[Job | None]) -> None:
        """Of a large array only the first, so that there are steps left to play them."""
        for job in islice(jobs, max(0, _MOST_STEPS - self.steps) // 4):
            self.steps += 1
            if job:
                self._admitted += 1
                demand = self._cluster.submissions[job.number].demand_of(job)
                self._queues.add(QueueEntry.of(job), demand)

    def _pass(self) -> None:
        reserved = self._reservation
        if reserved and self._gives_way(reserved):
            reserved = self._reservation = None
        if reserved and (self._try(reserved.entry, reserved.demand) or reserved.ready <= self.now):
            self._reservation = None
        for preemptible in (False, True):
            self._serve([each for each in self._queues if each.preemptible == preemptible])

    def _gives_way(self, reserved: _Reservation) -> bool:
        """To a guaranteed job, or for want of budget."""
        if self.spending.holds(reserved.demand):
            return True
        if not self._scheduler.policy.has_guarantees or self._is_guaranteed(reserved.demand):
            return False
        self.steps += len(self._queues) // 4
        return any(
            queue[0].tier <= reserved.entry.tier
            and self._is_guaranteed(demand)
            and self._search(demand).needs.width
            and not quota_exceeded(self._scheduler, demand, self._fair_share)
            and not self.spending.holds(demand)
            for demand, queue in self._queues.items()
        )

    def _is_guaranteed(self, demand: Demand) -> bool:
        return is_guaranteed(self._scheduler, demand, self._fair_share)

    def _serve(self, demands: list[Demand]) -> None:
        if self._reservation:
            demands = [demand for demand in demands if self._is_worth_a_try(demand)]
        line = line_up(self._scheduler, self._queues, demands, self.now, self._fair_share)
        at_quota: set[Quota] = set()
        for entry, demand, _ in line:
            self.steps += 2
            if self._is_spent:
                return
            if not self._search(demand).needs.width or is_ruled_out(self._scheduler, demand):
                continue
            is_behind = at_quota and not at_quota.isdisjoint(self._scheduler.policy.quotas(demand))
            if (is_behind and not demand.keeps) or self.spending.holds(demand):
                continue
            if quota := quota_exceeded(self._scheduler, demand, self._fair_share):
                at_quota.add(quota)
            elif self._try(entry, demand):
                line.offer_again(demand)
            elif not self._reservation and not demand.preemptible:
                self._reserve(entry, demand, self._soonest(demand))

    def _search(self, demand: Demand) -> _Search:
        if (search := self._searches.get(demand)) is None:
            needs = Needs(self.machines, demand)
            machines = self._not_full_at_first if demand.gpus else self.machines.values()
            search = self._searches[demand] = _Search(needs, machines)
            self.steps += _STEPS_A_JOB + (len(machines) + len(self._vacated)) // 32
        return search

    def _is_worth_a_try(self, demand: Demand) -> bool:
        return not self._is_spent and next(self._roomy(demand), None) is not None

    def _roomy(self, demand: Demand) -> Iterator[Machine]:
        search = self._search(demand)
        search.machines.update(dict.fromkeys(self._vacated[search.seen :]))
        search.seen = len(self._vacated)
        for machine in list(search.machines):
            self.steps += 1
            need = search.needs.on(machine)
            if need and need.within(machine.room_for(demand)) is not None:
                yield machine
            else:
                del search.machines[machine]

    def _try(self, entry: QueueEntry, demand: Demand) -> bool:
        job = self._scheduler.job(entry)
        run, reserved = self._run_time(job), self._reservation
        end, slack = self.now + length(job, run), {}
        if reserved and reserved.entry != entry and not (demand.preemptible or demand.keeps):
            # Whoever could pass at this very moment has done so.
            may_pass = run.longest < inf and self.now > self._cluster.now.wall
            may_pass = may_pass and not self._is_guaranteed(reserved.demand)
            slack = {} if may_pass and end <= reserved.ready else reserved.slack
        places: _Places = []
        for machine in self._roomy(demand):
            room, need = machine.room_for(demand), self._searches[demand].needs.on(machine)
            room = machine.unbooked(room, demand, self.now)
            if machine in slack:
                room = list(map(min, room, slack[machine]))
            if need and (share := need.within(room)) is not None:
                places.append((machine, share))
            if len(places) == demand.nodes:
                for each, taken in places:
                    if each in slack:
                        add(slack[each], taken, -1)
                self._start(job, demand, end, places)
                return True
        return False

    def _start(self, job: Job, demand: Demand, end: float, places: _Places) -> None:
        self.steps += _STEPS_A_JOB
        self.starts[job.id] = self.now
        self.started[job.number] += 1
        self._dequeue(QueueEntry.of(job), demand)
        gpus, cpus = self._scheduler.fleet.most_gpus(demand), demand.nodes * max(demand.cpus, 1)
        charge = gpus, cpus, not demand.preemptible
        self._fair_share.charge(demand.user, demand.project, gpus, cpus, 1, charge[2], self.now)
        self.spending.begin(job, demand, self.now)
        self._occupy(_Run(end, next(self._serials), job, places, charge))
        self._admit(self._releases.by_start_of(job))

    def _dequeue(self, entry: QueueEntry, demand: Demand) -> None:
        """Of each real queue, only the first job that is yet to start is in the played one."""
        real, taken = self._scheduler.backlog.queues.get(demand, ()), self.taken[demand]
        if taken < len(real) and real[taken] == entry:
            self.taken[demand] += 1
            if taken + 1 < len(real):
                self._queues.add(real[taken + 1], demand)
        self._queues.remove(entry, demand)

    def _occupy(self, run: _Run) -> None:
        number = run.job.number
        if self._users.get(number) and not run.job.stopping:
            run = self._serving[number] = run._replace(end=inf)
            self._note_end(run)
        else:
            self._await_end(run)
        for machine, share in run.places:
            if self._cluster.submissions[number].spec_of(run.job).preemptible:
                add(machine.lent, share, 1)
            else:
                add(machine.free, share, -1)
                machine.leaving[run.serial] = run.end, share

    def _await_end(self, run: _Run) -> None:
        number = run.job.number
        self.last_ends[number] = max(run.end, self.last_ends.get(number, 0.0))
        heapq.heappush(self._runs, run)

    def _note_end(self, service: _Run) -> None:
        if attempt := service.job.attempt:
            self.ends[attempt.key] = service.end

    def _leave_services(self, number: int) -> None:
        needs = self._cluster.submissions[number].needs
        for service in needs if needs and self._releases.is_over(number) else ():
            (users := self._users.get(service, set())).discard(number)
            if not users and (run := self._serving.pop(service, None)):
                self._await_end(run := run._replace(end=self.now + self._cluster.services.linger))
                self._note_end(run)

    def _end(self, run: _Run) -> None:
        self.steps += _STEPS_A_JOB // 2
        for machine, share in run.places:
            if machine.leaving.pop(run.serial, None):
                add(machine.free, share, 1)
            else:
                add(machine.lent, share, -1)
            self._vacated.append(machine)
        if run.charge:
            submission, (gpus, cpus, quota) = self._cluster.submissions[run.job.number], run.charge
            project = submission.spec_of(run.job).project
            self._fair_share.charge(submission.user, project, gpus, cpus, -1, quota, self.now)
            self.spending.end(run.job, project, self.now)
        self._admit(self._releases.by_end_of(run.job))
        self._leave_services(run.job.number)

    def _soonest(self, demand: Demand) -> Iterable[Machine]:
        """In a large cluster, only a few get a close look."""
        needs, most = self._search(demand).needs, _MACHINES_WEIGHED * demand.nodes
        next_left = (machine for run in self._runs[:most] for machine, _ in run.places)
        able = chain(filter(needs.on, next_left), islice(needs.able(), most))
        return islice(dict.fromkeys(able), most)

    def _reserve(self, entry: QueueEntry, demand: Demand, machines: Iterable[Machine]) -> None:
        needs, offers = self._search(demand).needs, []
        for machine in machines:
            need, room, ready = needs.on(machine), machine.free.copy(), self.now
            leaving = sorted(machine.leaving.values(), reverse=True)
            self.steps += 1 + len(leaving) // 4
            while need and (share := need.within(machine.unbooked(room, demand, ready))) is None:
                if not leaving:
                    break
                ready, freed = leaving.pop()
                add(room, freed, 1)
            if need and share is not None:
                add(room, share, -1)
                offers.append((ready, machine, room))
        if len(offers) >= demand.nodes:
            best = sorted(offers, key=lambda offer: offer[0])[: demand.nodes]
            slack = {machine: room for _, machine, room in best}
            self._reservation = _Reservation(entry, demand, best[-1][0], slack)
