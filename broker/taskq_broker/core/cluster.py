"""All the broker's state, and the bookkeeping that every rule shares."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from taskq_broker.core.changes import Archive, Changes
from taskq_broker.core.job_events import JobBefore, job_events
from taskq_broker.core.node_events import availability, equipment, report_events
from taskq_broker.core.steps import Pace, Steps, step
from taskq_broker.model.bars import Bars
from taskq_broker.model.beginnings import Beginnings
from taskq_broker.model.demand import Demand
from taskq_broker.model.dependencies import (
    DependencyGraph,
    Edge,
    Standing,
    Verdict,
)
from taskq_broker.model.directory import Directory, NoDirectory
from taskq_broker.model.heads import HeadRecord
from taskq_broker.model.instant import Instant
from taskq_broker.model.jobs import Attempt, Job, Placement
from taskq_broker.model.members import Member
from taskq_broker.model.namesakes import Namesakes
from taskq_broker.model.nodes import Node, NodeRecord, Tenant
from taskq_broker.model.pauses import Pauses
from taskq_broker.model.policy import Policy
from taskq_broker.model.services import Services
from taskq_broker.model.submissions import Submission, Template
from taskq_broker.model.suspects import Suspects
from taskq_broker.model.tally import Tally
from taskq_broker.scheduler.forecast.forecaster import Forecaster
from taskq_broker.scheduler.run_times import RunTimes
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.host.config import Config
from taskq_protocol.messages.attempts import Order
from taskq_protocol.messages.events import Event, NodeRemoved
from taskq_protocol.messages.jobs import JobState
from taskq_protocol.messages.notices import Occasion
from taskq_protocol.messages.relays import relay_node
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.values.ids import JobId

# An agent that was started together with the broker is connected by then.
_YOUNG_SECONDS = 5.0


class Cluster:
    """It has none of the ledger's jobs until `adopting.resume`."""

    def __init__(
        self,
        archive: Archive,
        settings: Config,
        now: Instant,
        *,
        epoch: str,
        is_privileged: Callable[[str], bool],
        host: str | None = None,
        pace: Pace | None = None,
        clock: SteadyClock | None = None,
        directory: Directory | None = None,
    ) -> None:
        """`epoch` must differ at each start: it keeps the keys of attempts unique."""
        self.archive = archive
        self.settings = settings  # only `reconfiguring` replaces these two
        self.config = config = settings.broker
        self._is_privileged_here = is_privileged
        self.directory = directory or NoDirectory()
        self.host = host  # the name by which other machines reach this one
        self.heads = Heads()
        self.head_records: tuple[HeadRecord, ...] = ()
        self.now = now
        self.clock = clock or SteadyClock(now.wall)
        self.paused: str | None = None  # by the server, and why
        self.queues_ending = 0  # those of revoked users
        self.pruned_up_to: dict[tuple[int, float | None], int] = {}  # by number and time of ending

        self.last_number = archive.last_number()
        self.submissions: dict[int, Submission] = {}
        self.nodes = {record.name: Node(record, now.monotonic) for record in archive.nodes()}
        self.members = archive.members()  # by public key
        self.note_heads_accounts()
        self.revocations = archive.revocations()
        self.bookings = archive.bookings()
        self.unfinished_by_user: Counter[str] = Counter()
        self.graph = DependencyGraph()
        self.is_rewiring = False
        self.pauses = Pauses()
        self.stops_put_off: dict[JobId, float] = {}  # since when, on the monotonic clock
        self.beginnings = Beginnings()
        self.namesakes = Namesakes(self.submissions)
        self.suspects, self.bars = Suspects(), Bars()
        self.services = Services(self.submissions, config.service_linger)
        self.scheduler = Scheduler(self, Policy(settings), RunTimes(archive.run_times()))
        self.forecaster = Forecaster(self.scheduler)

        self.pace = pace or Pace()
        self.cascades: deque[Steps[object]] = deque()  # left over from earlier rounds
        self.prunings = 0
        self.loading: dict[int, Submission] = {}  # with only some of their jobs yet

        self.changes = Changes()
        # Starts, ends and idle spells that owners may want word of: the job, and since when.
        self.milestones: dict[tuple[int, Occasion], tuple[Job, float]] = {}
        self.orders: defaultdict[str, list[Order]] = defaultdict(list)

        self._started = now
        self._epoch = epoch
        self._keys_made = 0
        self.saved_reservation, self._next_saving = archive.reservation(), now.monotonic

    @property
    def is_young(self) -> bool:
        return self.now.monotonic - self._started.monotonic < _YOUNG_SECONDS

    @property
    def awaits_nodes(self) -> bool:
        return self.is_young and not any(node.connected for node in self.nodes.values())

    @property
    def standstill(self) -> str | None:
        """Why there is no scheduling pass for now."""
        if self.paused or not self.queues_ending:
            return self.paused
        return "the jobs of a revoked user are being cancelled"

    def note_heads_accounts(self) -> None:
        self._heads_accounts = {it for each in self.members.values() for it in each.system_accounts}

    def is_privileged(self, user: str) -> bool:
        """On any head."""
        return user in self._heads_accounts or self._is_privileged_here(user)

    def standby(self, key: str) -> HeadRecord | None:
        return next((head for head in self.head_records if head.standby_key == key), None)

    def is_of_a_head(self, member: Member) -> bool:
        """Whether it is the agent of one that has been neither forgotten nor replaced."""
        return any(
            (it.address, it.place) == (member.head, member.place) for it in self.head_records
        )

    def member(self, key: str) -> Member | None:
        member = self.members.get(key)
        return member if member and member.valid(self.now.wall) else None

    def relay(self, user: str | None, name: str) -> Node | None:
        """What the name means to the user: a relay of their own, or else a shared one."""
        return self.nodes.get(relay_node(user, name)) or self.nodes.get(relay_node(None, name))

    # Looking jobs up

    def tally(self, id: JobId) -> Tally | None:
        submission = self.submissions.get(id.number)
        if id.task is None:
            return submission.tally if submission else self.archive.tally(id.number)
        job = submission.jobs.get(id.task) if submission else self.archive.job(id)
        return Tally.of(job) if job else None

    def look_up(self, number: int) -> Submission | None:
        """Without its jobs, if it has left memory. None if it has been pruned."""
        return self.submissions.get(number) or self.archive.submission(number, with_jobs=False)

    def jobs_on_nodes(self) -> Iterable[Job]:
        tenants = (tenant for node in self.nodes.values() for tenant in node.tenants.values())
        return {tenant.job.id: tenant.job for tenant in tenants if tenant.job}.values()

    def demand_of(self, job: Job) -> Demand:
        return self.submissions[job.number].demand_of(job)

    def spec_of(self, job: Job) -> JobSpec:
        return self.submissions[job.number].spec_of(job)

    @contextmanager
    def keeping(self, submission: Submission) -> Iterator[None]:
        """It stays in memory, and is not pruned, though all its jobs end meanwhile."""
        submission.kept += 1
        try:
            yield
        finally:
            submission.kept -= 1
            if not submission.live:
                self.changes.updated[submission.number] = submission

    def verdict(self, edge: Edge) -> Verdict:
        if edge.kind == "needs":
            if self.services.serving(edge.target.number):
                return Verdict.MET
            return Verdict.WAIT if self.services.job(edge.target.number) else Verdict.NEVER
        tally = self.tally(edge.target)
        # Only a finished job's targets can have been pruned, and it was past them by then.
        return Standing.of(tally).verdict(edge.kind) if tally else Verdict.MET

    def verdict_for(self, submission: Submission, edge: Edge) -> Verdict:
        if edge.alternative:
            return Verdict.of_any(map(self.verdict, submission.alternatives))
        return self.verdict(edge)

    # Committing

    def save_scheduler(self) -> None:
        """It moves on with each job of a sweep, so it is written at most once a second."""
        if self.now.monotonic < self._next_saving:
            return
        reservation = self.scheduler.plan.reservation
        saved = reservation.saved() if reservation else None
        if saved != self.saved_reservation:
            self.saved_reservation, self._next_saving = saved, self.now.monotonic + 1
            self.changes.reservation = saved
        if learned := self.scheduler.run_times.take_unsaved():
            self.changes.run_times |= learned
            self._next_saving = self.now.monotonic + 1

    def committed(self) -> None:
        """The changes are on disk, so what has finished can leave memory."""
        for submission in self.changes.updated.values():
            if not submission.live:
                del self.submissions[submission.number]
                if submission.template.edges and (
                    rest := step(self.pace, self._unlink(submission))
                ):
                    self.cascades.append(rest.steps)
                self.scheduler.backlog.forget(submission)
                self.beginnings.set(submission.number, None)
        for number in self.changes.pruned:
            self.loading.pop(number, None)
        self.prunings += bool(self.changes.pruned)
        self.changes = Changes()

    def _unlink(self, submission: Submission) -> Steps[None]:
        for edge in submission.edges():
            self.graph.unlink(submission.number, edge)
            if self.pace.due():
                yield
                if submission.number in self.submissions:  # it is back, and needs them
                    return

    def record(self, *happened: Event) -> None:
        for event in happened:
            self.changes.events.append((self.now.wall, event))

    # Changing nodes

    def add_node(self, record: NodeRecord) -> Node:
        node = self.nodes[record.name] = Node(record, self.now.monotonic)
        self.changes.nodes[node.name] = record
        self.scheduler.node_resized(node.name)
        return node

    @contextmanager
    def editing_node(self, node: Node, cause: Event | None = None) -> Iterator[None]:
        """As `editing`. A new report tells its own events, and any other change needs a `cause`."""
        before = node.report
        yield
        happened = [*([cause] if cause else ()), *report_events(node, before)]
        resized = equipment(node.report) != equipment(before)
        self.record(*happened)
        if happened or resized:
            self.changes.nodes[node.name] = node.record
            self.scheduler.node_resized(node.name)
        elif availability(node, node.report) != availability(node, before):
            self.scheduler.node_changed(node.name)

    def remove_node(self, node: Node) -> None:
        del self.nodes[node.name]
        self.changes.nodes[node.name] = None
        self.scheduler.node_resized(node.name)
        self.record(NodeRemoved(node.name))

    # Changing jobs

    @contextmanager
    def editing(self, job: Job) -> Iterator[None]:
        """Every change to a job is made in here, which tells of it and keeps all else in step."""
        submission = self.submissions[job.number]
        tally = submission.tally
        watched = JobId(job.number) in self.graph
        standing, unfinished = Standing.of(tally) if watched else None, tally.unfinished
        started = tally.started
        self.scheduler.backlog.leave(submission, job)
        tally.count(job, -1)
        before = JobBefore.of(job)
        yield
        self.record(*job_events(before, job))
        if before.attempt is not job.attempt:
            self.scheduler.charge(submission, job, before.attempt, -1)
            self.scheduler.charge(submission, job, job.attempt, 1)
        if job.retry_at != before.retry_at:
            self.pauses.follow(job, self.now)
        tally.count(job)
        self.scheduler.backlog.enter(submission, job)

        self.unfinished_by_user[submission.user] += tally.unfinished - unfinished
        if tally.unfinished:
            submission.ended_at = None
        elif unfinished:
            submission.ended_at = max(each.ended_at or 0.0 for each in submission.jobs.values())
        if submission.spec.notify:
            if tally.started and not started:
                self.milestones[job.number, "start"] = job, self.clock.now
            if unfinished and not tally.unfinished:
                self.milestones[job.number, "end"] = job, self.clock.now
        if submission.concerns_services:
            is_revised = (job.needs, job.revision) != (before.requirements, before.revision)
            matters = is_revised or not (unfinished and tally.unfinished)
            self.services.note(submission, job, matters=matters)
        if self.namesakes.singletons or submission.template.singleton:
            self.namesakes.note(submission)
        if watched and Standing.of(tally) != standing:
            self.graph.moved.append(JobId(job.number))
        if job.task is not None and job.id in self.graph:
            self.graph.moved.append(job.id)
        self.changes.jobs[job.id] = job
        self.changes.updated[job.number] = submission
        self.scheduler.needs_pass = True

    def revise(self, submission: Submission, template: Template) -> None:
        """Any job whose demand or dependencies this changes must be out of the queue."""
        if template.edges is not submission.template.edges:
            self.changes.rewired.setdefault(submission.number, submission.template.edges)
        did_concern = submission.concerns_services
        submission.take(template)
        if did_concern or submission.concerns_services:
            self.services.changed[submission.number] = submission
        self.namesakes.note(submission)
        self.changes.revised.add(submission.number)
        self.changes.updated[submission.number] = submission

    def finish(
        self,
        job: Job,
        state: JobState,
        reason: str | None,
        message: str | None,
        at: float | None = None,
        *,
        unneeded: bool = False,
    ) -> None:
        with self.editing(job):
            job.enter(state)
            job.reason, job.message, job.ended_at = reason, message, at or self.now.wall
            job.retry_at, job.late_success, job.unneeded = None, False, unneeded

    # Holding resources

    def new_key(self) -> str:
        self._keys_made += 1
        return f"{self._epoch}-{self._keys_made:x}"

    def occupy(self, job: Job, attempt: Attempt, placement: Placement) -> None:
        self.nodes[placement.node].admit(attempt.key, Tenant(placement.allocation, job, attempt))
        submission = self.submissions[job.number]
        submission.placements_held += 1
        if self.namesakes.singletons:
            self.namesakes.note(submission)
        if gpus := placement.allocation.gpus:
            self.suspects.begin(self.nodes[placement.node], attempt.key, submission.work, gpus)
        self.scheduler.node_changed(placement.node)

    def vacate(self, job: Job, attempt: Attempt, placement: Placement) -> None:
        """To be called while editing `job`."""
        self.nodes[placement.node].evict(attempt.key)
        self.submissions[job.number].placements_held -= 1
        if placement.allocation.gpus:
            self.suspects.end(placement.node, attempt.key)
        placement.released = True
        job.withdrawn = [
            each for each in job.withdrawn if not all(placed.released for placed in each.placements)
        ]
        self.scheduler.node_changed(placement.node)

    def order(self, node: str, order: Order) -> None:
        """An order for an absent node is dropped: reconciling gives it again."""
        if node in self.nodes and self.nodes[node].connected:
            self.orders[node].append(order)
