"""Jobs as clients are shown them."""

from functools import cached_property
from itertools import islice

from msgspec.structs import astuple

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import has_retries_left
from taskq_broker.core.news.silence import LEASE_MARGIN_SECONDS
from taskq_broker.core.service_wording import why_not_ready
from taskq_broker.model.dependencies import TOO_EARLY, Edge, describe_wait
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.nodes import Node
from taskq_broker.model.returning import why_confined
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.forecast.ends import SOON
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.reasons.blockers import Holdup, holding_quotas
from taskq_broker.scheduler.reasons.explaining import Explainer, Explanation
from taskq_broker.scheduler.reasons.refusing import impossibility
from taskq_broker.server.views import blockers
from taskq_broker.server.views.asked import as_submitted, say_what_it_asks, say_what_tasks_ask
from taskq_broker.server.views.attempts import attempt_view, say_how_it_ran
from taskq_broker.server.views.services import say_how_it_serves
from taskq_broker.server.views.warnings import array_warnings, is_detached, job_warnings
from taskq_protocol.messages.attempts import Outcome, Relayed
from taskq_protocol.messages.jobs import JOB_STATES, JobInfo, JobState, TaskCounts
from taskq_protocol.messages.reasons import IN_THE_WAY, WaitReason
from taskq_protocol.messages.specs import Dependency
from taskq_protocol.values.moments import moment_or_none
from taskq_protocol.values.units import counted, format_duration

_DEPENDENCIES_NAMED = _GPUS_NAMED = 3
_HELD = "held until `taskq release {}`"
_BLOCKERS_LISTED = 32


class JobViews:
    """Good for one answer: it remembers why each demand waits.

    These are for a job's owner. Where one quotes a node, `PublicViews` must say something else.
    """

    _quotes_nodes = True

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._named: dict[object, str] = {}
        self._dependencies: dict[int, list[Dependency]] = {}

    def job(self, submission: Submission, job: Job, *, with_attempts: bool = False) -> JobInfo:
        info = as_submitted(submission, submission.spec_of(job), job.state)
        info.dependencies = self._dependencies_of(submission)
        info.singleton = submission.template.singleton
        info.id = str(job.id)
        self._say_why(info, submission, job)
        self._say_when(info, submission, job)
        info.name, info.command = submission.name_of(job), list(submission.shown_command_of(job))
        info.params = submission.params_of(job) or None
        if info.service:
            say_how_it_serves(self._cluster, info, job, to_owner=self._quotes_nodes)
        info.warnings = job_warnings(self._cluster, job, quoting=self._quotes_nodes)
        if job.attempt and (holder := self._holders.get(job.number, {}).get(job.task)):
            self._say_whom_it_blocks(info, holder)
        say_what_it_asks(info, submission, job)
        info.ended_at = moment_or_none(job.ended_at)
        if job.task is not None:
            info.array_id, info.array_index = str(job.number), job.task
            info.task_number = submission.number_of(job)
        info.stopping = job.stopping
        if job.attempts:
            say_how_it_ran(self._cluster, info, job)
        if with_attempts:
            info.attempts = [
                attempt_view(self._cluster, *pair) for pair in enumerate(job.attempts, 1)
            ]
        return info

    def array(self, submission: Submission, example: Job) -> JobInfo:
        """`example` is a task that speaks for the array: see `telling_state`."""
        tally = submission.tally
        info = as_submitted(submission, submission.spec, tally.state)
        info.dependencies = self._dependencies_of(submission)
        info.singleton = submission.template.singleton
        info.task_counts = TaskCounts(*astuple(tally)[: len(JOB_STATES)])
        info.started_at, info.ended_at = (
            moment_or_none(submission.started_at),
            moment_or_none(submission.ended_at),
        )
        say_what_tasks_ask(info, submission, example)
        if tally.running:
            info.warnings = self._array_warnings.get(submission.number, [])
            if holders := self._holders.get(submission.number):
                self._say_whom_it_blocks(info, next(iter(holders.values())))
        # An array stays `running` once a task has started, even when all the rest must wait.
        stands_still = example.state == "pending" and not (tally.running or example.attempt)
        if example.state == tally.state or stands_still:
            self._say_why(info, submission, example)
        if info.reason == WaitReason.HELD:
            info.message = _HELD.format(submission.number)
        if tally.state == "pending" or stands_still:
            self._say_when(info, submission, example)
        elif tally.state == "running" and not self._cluster.standstill:
            info.expected_end = moment_or_none(self._cluster.forecaster.end_of_all(submission))
            info.estimated = info.expected_end is not None
        if tally.state == "failed":
            info.message = f"{counted(tally.failed, 'task')} failed; {example.id}: {info.message}"
        return info

    @cached_property
    def _array_warnings(self) -> dict[int, list[str]]:
        return array_warnings(self._cluster, quoting=self._quotes_nodes)

    @cached_property
    def _holdup(self) -> Holdup | None:
        return blockers.current_holdup(self._cluster)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._cluster.scheduler, self._holdup)

    @cached_property
    def _holding_quotas(self) -> dict[str, list[Job]]:
        return holding_quotas(self._cluster)

    @cached_property
    def _holders(self) -> dict[int, dict[int | None, Job]]:
        """The jobs in the reserved one's way, by number and task."""
        holders: dict[int, dict[int | None, Job]] = {}
        for job in self._holdup.jobs if self._holdup else ():
            holders.setdefault(job.number, {})[job.task] = job
        return holders

    def _dependencies_of(self, submission: Submission) -> list[Dependency]:
        """One list for all the tasks of an array."""
        if submission.number not in self._dependencies:
            self._dependencies[submission.number] = [
                Dependency(
                    "afterstart" if edge.kind == "needs" else edge.kind,
                    str(edge.target),
                    edge.alternative,
                )
                for edge in submission.template.edges
            ]
        return self._dependencies[submission.number]

    def _say_why(self, info: JobInfo, submission: Submission, job: Job) -> None:
        if job.ended:
            info.reason, info.message, info.unneeded = job.reason, job.message, job.unneeded
        elif job.attempt:
            info.reason = self._why_unstarted(job.attempt) if job.state == "pending" else None
            info.message = self._under_way(job, job.attempt)
        else:
            why = self._why_waiting(submission, job)
            info.reason, info.message, start = why.reason, why.message, why.expected_start
            info.expected_start = moment_or_none(
                start and max(start, self._cluster.now.wall + SOON)
            )
            if submission.shunned and info.reason == WaitReason.RESOURCES:
                gpus = (f"{gpu.node}:{gpu.index}" for gpu in submission.shunned[:_GPUS_NAMED])
                bar = f"it is kept off {', '.join(gpus)} for now, where such jobs fail at once"
                needs_them = impossibility(self._cluster.scheduler, submission.demand_of(job))
                info.message = bar if needs_them else f"{info.message}; {bar}"
            is_returning = job.attempts and info.reason == WaitReason.RESOURCES
            if is_returning and (
                tie := why_confined(submission.spec_of(job), submission.demand_of(job))
            ):
                info.message = f"{info.message}; {tie}"
            self._name_blockers(info, why)

    def _name_blockers(self, info: JobInfo, why: Explanation) -> None:
        """A job that the reservation keeps back also names those that the reserved one awaits."""
        jobs, ahead, lead = why.in_the_way, why.kept_for, IN_THE_WAY
        if self._holdup and ahead == self._holdup.reservation.entry:
            jobs = self._holdup.jobs
        elif why.awaits_quota:
            jobs = self._holding_quotas.get(why.awaits_quota, ())
        info.blocked_by = [str(job.id) for job in jobs[:_BLOCKERS_LISTED]]
        if ahead and why.reason == WaitReason.PRIORITY:
            info.blocked_by.insert(0, str(ahead.id))
            lead += f" of job {ahead.id}"
        if jobs:
            if (key := (len(jobs), *info.blocked_by)) not in self._named:
                self._named[key] = blockers.named(self._cluster, jobs)
            info.message = f"{info.message}{lead}: {self._named[key]}"

    def _say_whom_it_blocks(self, info: JobInfo, job: Job) -> None:
        if holdup := self._holdup:
            info.blocking = str(holdup.reservation.entry.id)
            if text := blockers.warning(self._cluster, holdup, job, advising=self._quotes_nodes):
                text = f"task {job.id} {text}" if info.task_counts else text
                info.warnings = [*info.warnings, text]

    def _say_when(self, info: JobInfo, submission: Submission, job: Job) -> None:
        forecaster = self._cluster.forecaster
        if job.state == "running":
            if not is_detached(self._cluster, job):  # whose warning has the real deadline
                info.expected_end = moment_or_none(forecaster.end(job))
                info.estimated = info.expected_end is not None
        elif job.attempt and not job.attempt.relayed and self._said_of(job.attempt):
            return  # nothing tells how long a pull or a prolog will take
        elif any(map(self._cluster.services.is_loading, submission.needs)):
            return  # nor a service
        elif job.state == "pending" and not info.expected_start and not self._cluster.standstill:
            info.expected_start = moment_or_none(forecaster.start(submission, job))
            info.estimated = info.expected_start is not None

    def _why_waiting(self, submission: Submission, job: Job) -> Explanation:
        if job.held:
            return Explanation(WaitReason.HELD, _HELD.format(job.id))
        if submission.blocks(job):
            edges = list(islice(submission.unmet_for(job.task), _DEPENDENCIES_NAMED))
            if edges == [TOO_EARLY] and (begin := submission.template.begin):
                left = format_duration(max(1.0, begin.at - self._cluster.now.wall))
                return Explanation(WaitReason.BEGIN, f"waits for its --begin, which is in {left}")
            waits = [self._describe_wait(edge) for edge in edges if not edge.alternative]
            if alternatives := [self._describe_wait(edge) for edge in edges if edge.alternative]:
                waits.append(" or ".join(alternatives))
            unmet = sum(len(submission.unmet.get(scope, ())) for scope in {None, job.task})
            if more := unmet - len(edges):
                waits.append(f"and {more:,} more")
            return Explanation(WaitReason.DEPENDENCY, f"waits for {', '.join(waits)}")
        if job.between_attempts:
            return self._between_attempts(submission, job)
        if self._cluster.standstill:
            return Explanation(WaitReason.RESOURCES, f"no job starts: {self._cluster.standstill}")
        if self._cluster.scheduler.backlog.is_throttled(submission, job):
            limit = counted(submission.template.limit or 0, "task")
            return Explanation(WaitReason.LIMIT, f"array {job.number} runs at most {limit} at once")
        return self._explainer.of(QueueEntry.of(job), submission.demand_of(job))

    def _describe_wait(self, edge: Edge) -> str:
        why = why_not_ready(self._cluster, edge.target.number) if edge.kind == "needs" else None
        return f"{describe_wait(edge)} ({why})" if why else describe_wait(edge)

    def _between_attempts(self, submission: Submission, job: Job) -> Explanation:
        number, last = len(job.attempts), job.attempts[-1]
        if nodes := [self._cluster.nodes[each.node] for each in last.maybe_alive]:
            silent = next((node for node in nodes if not node.connected), None)
            where = (silent or nodes[0]).shown_name
            message = f"waits for attempt {number} to end on {where}"
            if silent:
                message += f", which is unreachable; {self._way_on(job, last, silent)}"
            return Explanation(WaitReason.RETRY, message)
        left = format_duration(max(1.0, self._cluster.pauses.left(job.id, self._cluster.now)))
        if last.requeued_by:
            message = f"requeued by {last.requeued_by}; it may start again in {left}"
            return Explanation(WaitReason.RETRY, message)
        retry = f"retry {job.retries_used} of {submission.spec_of(job).retries}"
        return Explanation(WaitReason.RETRY, f"attempt {number} failed; {retry} follows in {left}")

    def _why_unstarted(self, attempt: Attempt) -> WaitReason:
        if attempt.relayed:
            return WaitReason.RELAY
        pulls = any(not word.of_a_hook for word in self._said_of(attempt))
        return WaitReason.IMAGE if pulls else WaitReason.STARTING

    def _said_of(self, attempt: Attempt) -> list[Relayed]:
        nodes = (self._cluster.nodes.get(each.node) for each in attempt.placements)
        words = (node.words.get(attempt.key) for node in nodes if node)
        return [word for word in words if word and word.message]

    def _way_on(self, job: Job, attempt: Attempt, silent: Node) -> str:
        if attempt.lease is None:
            return f"if it is gone, `taskq retry --force {job.id}` starts the job again"
        end = silent.heard_at + attempt.lease + LEASE_MARGIN_SECONDS
        left = format_duration(max(1.0, end - self._cluster.now.monotonic))
        return f"the job starts again in {left} (lost_after)"

    def _under_way(self, job: Job, attempt: Attempt) -> str | None:
        nodes = [self._cluster.nodes[each.node] for each in attempt.placements if not each.released]
        words = self._words(attempt)
        notes = []
        if job.cancelled_by:
            notes.append(f"{job.cancellation.message}, and stopping")
        elif attempt.requeued_by:
            notes.append(f"requeued by {attempt.requeued_by}, and stopping")
        elif attempt.preempted_for:
            notes.append(f"stopping to make room for job {attempt.preempted_for}")
        elif attempt.for_booking:
            notes.append(f"stopping to make room for booking {attempt.for_booking}")
        elif attempt.script_succeeded:
            notes.append("its script has succeeded; stopping the rest")
        elif attempt.retired:
            notes.append("stopping, since it has done serving")
        elif attempt.service_lost:
            notes.append(f"stopping: {attempt.service_lost}")
        elif attempt.failure and not nodes:
            notes.append(f"{self._failure(attempt.failure)}; its service may be the cause")
        elif attempt.failure:
            notes.append(f"{self._failure(attempt.failure)}; stopping the rest")
        elif job.state == "pending" and not words:
            doing = "sent to" if attempt.relayed else "starting on"
            notes.append(f"{doing} {', '.join(node.shown_name for node in nodes)}")
        notes += words
        silent = [node for node in nodes if not node.connected]
        notes += [f"{node.shown_name} is unreachable" for node in silent]
        awaited = silent and not job.stopping and not attempt.relayed
        if awaited and has_retries_left(self._cluster, job):
            notes.append(f"it may still run there; {self._way_on(job, attempt, silent[0])}")
        if job.superseded and not job.cancelled_by:
            notes.append("what it depends on is being run again, so it will be too")
        elif job.late_success:
            notes.append("an earlier attempt has turned out to succeed, so this one is the last")
        return "; ".join(notes) or None

    def _failure(self, outcome: Outcome) -> str | None:
        return outcome.message

    def _words(self, attempt: Attempt) -> list[str]:
        return [word.message for word in self._said_of(attempt) if word.message]


def telling_state(submission: Submission) -> JobState:
    """The state of the tasks that best explain the state of an array."""
    tally = submission.tally
    return "pending" if tally.pending else "running" if tally.running else tally.state
