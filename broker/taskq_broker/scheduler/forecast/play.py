"""The queue played forward, as if no more jobs came and each took the time that is expected.

It keeps the scheduler's order, quotas and budgets, and one reservation, but does not pack.
"""

import copy
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import count, islice
from math import inf

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.policy import Quota
from taskq_broker.scheduler.allowances import is_guaranteed, is_ruled_out, line_up, quota_exceeded
from taskq_broker.scheduler.forecast.ends import length, likely_end, run_time
from taskq_broker.scheduler.forecast.machines import Machines, add
from taskq_broker.scheduler.forecast.releases import Releases
from taskq_broker.scheduler.forecast.runs import Places, Run, Runs
from taskq_broker.scheduler.forecast.spending import PlayedBudgets
from taskq_broker.scheduler.forecast.vacancies import STEPS_A_JOB, Kept, Vacancies
from taskq_broker.scheduler.queue.ordering import QueueEntry, Queues
from taskq_broker.scheduler.run_times import RunTime
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.values.ids import JobId

_MOST_STEPS = 20_000
_MOST_PAUSES = _MOST_STEPS // STEPS_A_JOB


class Play:
    _vacancies: Vacancies

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self.machines = Machines(scheduler.fleet, self._cluster.nodes.values())
        self.now = self._cluster.now.wall  # and once it is over, the horizon
        self.starts: dict[JobId, float] = {}
        self._runs = Runs(self._cluster)
        self.ends, self.last_ends = self._runs.ends, self._runs.last_ends
        self.started: Counter[int] = Counter()  # by submission
        self.taken: Counter[Demand] = Counter()  # from the front of each real queue
        self.steps = 0

        self._fair_share = copy.deepcopy(scheduler.fair_share)
        self.spending = PlayedBudgets(scheduler)
        self._releases = Releases(scheduler)
        self._pauses = deque(islice(self._cluster.pauses, _MOST_PAUSES))
        self._beginnings = deque(islice(self._cluster.beginnings, _MOST_PAUSES))
        self._openings = deque(self._cluster.bookings.openings(self.now))
        self._queues = Queues()
        self._run_times: dict[tuple[Demand, str], RunTime] = {}
        self._serials = count()
        self._admitted = 0
        self._reservation: Kept | None = None

    def run(self) -> None:
        starting = self._take_attempts()
        self._vacancies = Vacancies(self.machines, self._spend)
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
        return (
            (run.end, *run.charge[:2]) for run in self._runs.ending if run.charge and run.places
        )

    @property
    def _is_spent(self) -> bool:
        return self.steps > _MOST_STEPS

    def _spend(self, steps: int) -> None:
        self.steps += steps

    def _take_attempts(self) -> list[Job]:
        """Returns the jobs that are about to start."""
        runs: dict[str, Run] = {}
        for node in self._cluster.nodes.values():
            machine = self.machines.get(node.name)
            self.steps += STEPS_A_JOB * (1 + len(node.tenants))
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
                    runs[key] = Run(end, next(self._serials), job, [], charge)
                if machine:
                    runs[key].places.append((machine, machine.share_of(tenant)))
        for run in runs.values():
            self._runs.occupy(run)
        starting = [run.job for run in runs.values() if run.job.state == "pending"]
        warming = (run.job for run in self._runs.serving.values() if run.job.state == "running")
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
            self.steps += STEPS_A_JOB
        if (real := scheduler.plan.reservation) and real.entry in self._queues.get(real.demand, ()):
            kept = [self.machines[name] for name in real.nodes if name in self.machines]
            self._reservation = self._vacancies.reserve(real.entry, real.demand, kept, self.now)

    def _advance(self) -> bool:
        """To the next moment at which something happens, if there is one."""
        runs, pauses, real = self._runs, self._pauses, self._cluster.now
        pause_end = real.wall + self._cluster.pauses.left(pauses[0], real) if pauses else inf
        begin = self._beginnings[0][0] if self._beginnings else inf
        opening = self._openings[0] if self._openings and self._queues else inf
        moment = min(runs.next_end, pause_end, begin, opening, self.spending.renewal)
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
        while runs.next_end <= self.now and not self._is_spent:
            self._end(runs.end_next())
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

    def _gives_way(self, reserved: Kept) -> bool:
        """To a guaranteed job, or for want of budget."""
        if self.spending.holds(reserved.demand):
            return True
        if not self._scheduler.policy.has_guarantees or self._is_guaranteed(reserved.demand):
            return False
        self.steps += len(self._queues) // 4
        return any(
            queue[0].tier <= reserved.entry.tier
            and self._is_guaranteed(demand)
            and self._vacancies.needs(demand).width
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
            if not self._vacancies.needs(demand).width or is_ruled_out(self._scheduler, demand):
                continue
            is_behind = at_quota and not at_quota.isdisjoint(self._scheduler.policy.quotas(demand))
            if (is_behind and not demand.keeps) or self.spending.holds(demand):
                continue
            if quota := quota_exceeded(self._scheduler, demand, self._fair_share):
                at_quota.add(quota)
            elif self._try(entry, demand):
                line.offer_again(demand)
            elif not self._reservation and not demand.preemptible:
                machines = self._vacancies.worth_weighing(demand, self._runs.ending)
                self._reservation = self._vacancies.reserve(entry, demand, machines, self.now)

    def _is_worth_a_try(self, demand: Demand) -> bool:
        return not self._is_spent and next(self._vacancies.roomy(demand), None) is not None

    def _try(self, entry: QueueEntry, demand: Demand) -> bool:
        job = self._scheduler.job(entry)
        run, reserved = self._run_time(job), self._reservation
        end, slack = self.now + length(job, run), {}
        if reserved and reserved.entry != entry and not (demand.preemptible or demand.keeps):
            # Whoever could pass at this very moment has done so.
            may_pass = run.longest < inf and self.now > self._cluster.now.wall
            may_pass = may_pass and not self._is_guaranteed(reserved.demand)
            slack = {} if may_pass and end <= reserved.ready else reserved.slack
        places: Places = []
        for machine in self._vacancies.roomy(demand):
            room, need = machine.room_for(demand), self._vacancies.needs(demand).on(machine)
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

    def _start(self, job: Job, demand: Demand, end: float, places: Places) -> None:
        self.steps += STEPS_A_JOB
        self.starts[job.id] = self.now
        self.started[job.number] += 1
        self._dequeue(QueueEntry.of(job), demand)
        gpus, cpus = self._scheduler.fleet.most_gpus(demand), demand.nodes * max(demand.cpus, 1)
        charge = gpus, cpus, not demand.preemptible
        self._fair_share.charge(demand.user, demand.project, gpus, cpus, 1, charge[2], self.now)
        self.spending.begin(job, demand, self.now)
        self._runs.occupy(Run(end, next(self._serials), job, places, charge))
        self._admit(self._releases.by_start_of(job))

    def _dequeue(self, entry: QueueEntry, demand: Demand) -> None:
        """Of each real queue, only the first job that is yet to start is in the played one."""
        real, taken = self._scheduler.backlog.queues.get(demand, ()), self.taken[demand]
        if taken < len(real) and real[taken] == entry:
            self.taken[demand] += 1
            if taken + 1 < len(real):
                self._queues.add(real[taken + 1], demand)
        self._queues.remove(entry, demand)

    def _end(self, run: Run) -> None:
        self.steps += STEPS_A_JOB // 2
        for machine, _ in run.places:
            self._vacancies.note_vacated(machine)
        if run.charge:
            submission, (gpus, cpus, quota) = self._cluster.submissions[run.job.number], run.charge
            project = submission.spec_of(run.job).project
            self._fair_share.charge(submission.user, project, gpus, cpus, -1, quota, self.now)
            self.spending.end(run.job, project, self.now)
        self._admit(self._releases.by_end_of(run.job))
        if self._releases.is_over(run.job.number):
            self._runs.leave_services(run.job.number, self.now)
