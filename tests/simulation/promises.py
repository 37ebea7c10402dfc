"""taskq's promises, held against what truly happened on the machines."""

from collections import Counter, defaultdict

from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.messages.requests import Cancel, Requeue, Retry, Update
from taskq_protocol.values.ids import parse_id
from taskq_protocol.wire.codec import pack
from taskq_protocol.wire.sessions import SILENCE_SECONDS
from tests.simulation.bookings import BookingPromises
from tests.simulation.dependencies import lineage, namesakes, standing
from tests.simulation.history import Belief, History
from tests.simulation.machine import GPU_MIB
from tests.simulation.sickness import Sickness


def _may_give_way(spec):
    return spec.preemptible or spec.service


def _deciding(spec, attempt):
    """The placements that must all succeed."""
    return attempt.placements[:1] if spec.batch else attempt.placements


class Promises:
    def __init__(self, world):
        self._world = world
        self._stored = {}  # every submission, read back from the ledger after each commit
        self._edges = defaultdict(set)  # all that each has had
        self._parts = defaultdict(list)  # by the key of the attempt
        self._revoked = set()  # (key, node)
        self._connected_at = defaultdict(float)
        self._dispatched, self._concluded = set(), set()
        self._commits, self._explained = 0, None
        self._history, self._newly_dispatched = History(), []
        self._sickness = Sickness(world, self._history, self._expect)
        self.bookings = BookingPromises(world, self._stored, self._expect)

    def jobs(self):
        return (job for submission in self._stored.values() for job in submission.jobs.values())

    def unfinished(self):
        views = JobViews(self._world.head.broker.cluster)
        jobs = (views.job(self._stored[j.number], j) for j in self.jobs() if not j.ended)
        held = {machine.name: list(machine.spool) for machine in self._world.machines}
        return [(info.id, info.state, info.message) for info in jobs], held

    # What clients and machines see

    def on_acknowledged(self, request, number):
        submission = self._world.head.ledger.submission(number, with_jobs=False)
        assert submission, f"job {number} is acknowledged but not stored"
        assert submission.spec == request.spec, f"job {number} is acknowledged but not stored"

    def on_launch(self, machine, launches):
        """`launches` are all that hold something on the machine, with the newest last."""
        taken = Counter()
        for allocation in (launch.allocation for launch in launches):
            taken.update({uuid: allocation.mib_of(uuid) or GPU_MIB for uuid in allocation.gpus})
            taken.update(dict(allocation.resources), cpus=allocation.cpus, mem=allocation.mem)
        has = Counter(dict.fromkeys(machine.gpus, GPU_MIB), cpus=machine.cpus, mem=machine.memory)
        excess = taken - has - Counter(machine.resources)
        assert not excess, f"{list(excess)} promised twice on {machine.name}"

    def on_spawn(self, part):
        self._parts[part.launch.key].append(part)
        self._world.happened["launch sent ahead"] += part.launch.ahead

    def on_start(self, part):
        launch, parts = part.launch, self._parts[part.launch.key]
        starts = [each for each in parts if each.node == part.node and each.started_at is not None]
        assert starts == [part], f"an attempt of job {launch.job} started twice"
        id = parse_id(launch.job)
        attempts = self._stored[id.number].jobs[id.task].attempts
        recorded = attempts[launch.attempt - 1 : launch.attempt]
        assert [each.key for each in recorded] == [launch.key], f"job {id} started off the record"
        self._check_alone(id, attempts[: launch.attempt - 1])
        if launch.rank is not None:
            ready = {each.node for each in parts if each.ready}
            wanted = {placement.node for placement in recorded[0].placements}
            assert ready == wanted, f"a part of job {id} started before all were ready"
            self._world.happened["part of several started"] += 1

    def _check_alone(self, id, earlier):
        """Unless someone said that an earlier attempt was gone, or all trace of it was wiped."""
        for attempt in () if id.number in self._world.clients.forced else earlier:
            for part in self._parts[attempt.key]:
                excused = part.erased or (attempt.key, part.node) in self._revoked
                running = part.alive and part.started_at is not None
                assert excused or not running, f"two attempts of job {id} run together"

    def on_stop(self, part):
        id, world = parse_id(part.launch.job), self._world
        attempts = self._stored[id.number].jobs[id.task].attempts
        if any(each.key == part.launch.key and each.preempted_for for each in attempts):
            in_time = part.stop_at <= world.now + world.head.config.max_grace
            assert in_time, f"job {id} outstayed its grace"

    def on_revoking(self, machine):
        for attempt in (attempt for job in self.jobs() for attempt in job.attempts):
            if any(each.node == machine.name and not each.released for each in attempt.placements):
                self._revoked.add((attempt.key, machine.name))

    # What the ledger says

    def on_commit(self, numbers, pruned):
        self._expect(not pruned, f"jobs {pruned} were pruned before their time")
        self._commits += 1
        self._history.catch_up(self._world.head.ledger)
        self.bookings.on_commit()
        before = {number: self._stored.get(number) for number in numbers}
        for number in numbers:
            self._stored[number] = self._world.head.ledger.submission(number, with_jobs=True)
        for number, earlier in before.items():
            submission = self._stored[number]
            self._edges[number].update(submission.template.edges)
            if earlier is None:
                names = [
                    (it.spec.name, it.spec.batch and it.spec.batch.partition)
                    for it in self._stored.values()
                ]
                self._expect(len(set(names)) == len(names), "one call made two jobs")
                taken = [
                    n for it in self._stored.values() for n in range(it.number, it.last_number + 1)
                ]
                self._expect(len(set(taken)) == len(taken), "a job number was given twice")
            for task, job in submission.jobs.items():
                if earlier is None or job != earlier.jobs[task]:
                    self._check_job(submission, job)
        while self._newly_dispatched:  # last, as the scheduler had heard all the news
            self._sickness.on_dispatch(*self._newly_dispatched.pop())
        drained = {node.name for node in self._world.head.ledger.nodes() if node.drained}
        self._expect(drained == self._history.drained, "the events of a node tell another story")

    def _expect(self, condition, complaint):
        """Within a commit, since the broker would catch an assertion and carry on."""
        if not condition:
            self._world.errors.append(AssertionError(complaint))

    def _check_job(self, submission, job):
        told = self._history.jobs.get(job.id) == Belief.of(job)
        self._expect(told, f"the events of job {job.id} tell another story")
        for attempt in job.attempts:
            if attempt.key not in self._dispatched:
                self._dispatched.add(attempt.key)
                self._check_dispatch(submission, job, attempt)
                self._check_cause(submission, job)
                self.bookings.on_dispatch(submission, job, attempt)
                self._newly_dispatched.append((job, attempt))
            if attempt.outcome and attempt.key not in self._concluded:
                self._concluded.add(attempt.key)
                self._check_conclusion(submission, job, attempt)
                self._sickness.on_conclusion(job, attempt, self._parts[attempt.key])
        if job.reason == "user":
            asked = self._world.clients.asked[Cancel, job.number]
            self._expect(asked, f"job {job.id} was cancelled by no one")

    def _check_dispatch(self, submission, job, attempt):
        expect, head = self._expect, self._world.head
        met = standing(self._stored, submission, job) == "met"
        met = met or self._is_half_retried(job)
        met = met or "made room" in (attempt.service_lost or "")  # later in the same pass
        expect(met, f"job {job.id} was started ahead of its dependencies")
        expect(not job.held, f"job {job.id} was started though held")
        if submission.template.singleton and not job.started:
            others = (it for it in namesakes(self._stored, submission) if it.template.singleton)
            is_alone = not any(each.attempt for it in others for each in it.jobs.values())
            expect(is_alone, f"singleton {job.id} runs beside another")
        expect(job.started or not submission.template.begin, f"job {job.id} was started early")
        under_way = sum(each.attempt is not None for each in submission.jobs.values())
        limit = submission.template.limit or under_way
        expect(under_way <= limit, f"array {job.number} is over its limit")
        for placement in attempt.placements:
            record = head.broker.cluster.nodes[placement.node].record
            foreign = {gpu.uuid for gpu in record.report.gpus if gpu.state != "free"}
            gpus = set(placement.allocation.gpus)
            expect(not gpus & foreign, f"job {job.id} was given an outsider's GPU")
            drained = record.drained or gpus.intersection(record.drained_gpus)
            expect(not drained, f"job {job.id} was given what is drained")
        if quota := head.config.max_gpus_per_user:
            own = [j for j in self.jobs() if self._stored[j.number].user == submission.user]
            mib = sum(
                placement.allocation.mib_of(uuid) or GPU_MIB
                for each in own
                if each.attempt and not self._stored[each.number].spec.preemptible
                for placement in each.attempt.placements
                for uuid in placement.allocation.gpus
            )
            expect(mib <= quota * GPU_MIB, f"{submission.user} is over the quota")

    def _is_half_retried(self, job):
        """A retry in steps reaches dependents late, and after a crash not at all."""
        world = self._world
        if not world.happened["work is split"]:
            return False
        above = set(lineage(self._edges, job.number)) - {job.number}
        asked = world.clients.asked
        return any(asked[Retry, n] or asked[Update, n] for n in above) or asked[Update, job.number]

    def _check_cause(self, submission, job):
        """Only --retries, --preemptible and `taskq retry` make another attempt."""
        reasons = [attempt.outcome.reason for attempt in job.attempts[:-1]]
        asked = self._world.clients.asked
        by_hand = sum(asked[Retry, number] for number in lineage(self._edges, job.number))
        excused = reasons.count("preempted") if _may_give_way(submission.spec) else 0
        requeued = asked[Requeue, job.number]
        by_hand += requeued
        excused += reasons.count("dependency") if submission.needs else 0
        is_served_again = submission.spec.service and by_hand
        allowed = (1 + submission.spec.retries) * (1 + by_hand) + excused
        repeats = None in reasons[-1:] and not (
            is_served_again or requeued or self._may_be_rerun(job.number)
        )
        self._expect(
            not repeats and len(job.attempts) <= allowed,
            f"job {job.id} has another attempt without a cause",
        )

    def _may_be_rerun(self, number):
        """Though it succeeded: it is an alert for a job that was retried, or lies downstream."""
        clients, above = self._world.clients, lineage(self._edges, number)
        edges = (edge for each in above for edge in self._edges[each])
        watched = (edge.target.number for edge in edges if edge.kind == "afternotok")
        causes = (cause for each in watched for cause in lineage(self._edges, each))
        return above & clients.rerun or any(clients.asked[Retry, cause] for cause in causes)

    def _check_conclusion(self, submission, job, attempt):
        expect, reason = self._expect, attempt.outcome.reason
        self._world.happened[f"attempt ended: {reason or 'success'}"] += 1
        parts = self._parts[attempt.key]
        if attempt.retired:
            self._world.happened["service retired"] += 1
        elif reason is None:
            done = {part.node for part in parts if part.outcome and part.outcome.exit_code == 0}
            erased = {part.node for part in parts if part.erased}
            deciding = {each.node for each in _deciding(submission.spec, attempt)}
            expect(deciding <= done | erased, f"job {job.id} did not succeed")
        was_asked = self._world.clients.asked[Requeue, job.number]
        expect(reason != "requeued" or was_asked, f"job {job.id} was requeued by no one")
        expect(
            not attempt.requeued_by or reason in ("requeued", "user"),
            f"job {job.id} was not requeued",
        )
        expect(reason != "stopped", f"job {job.id} was stopped for no reason")
        expect(
            reason != "preempted" or _may_give_way(submission.spec), f"job {job.id} was preempted"
        )
        if silent := [each.node for each in attempt.placements if not each.released]:
            self._world.happened["gave up on a silent node"] += 1
            failed = any(each.outcome and each.outcome.reason for each in attempt.placements)
            is_over = failed or attempt.script_succeeded
            if reason != "user" and not is_over and job.number not in self._world.clients.forced:
                expect(
                    submission.spec.retries and self._is_lost(silent),
                    f"job {job.id} was given up too soon",
                )

    def _is_lost(self, nodes):
        head = self._world.head
        if head.config.lost_after is None:
            return False
        heard = min(self._connected_at[node] for node in nodes) - SILENCE_SECONDS - 1
        return self._world.now - max(heard, head.started_at) >= head.config.lost_after

    # After each step

    def check(self):
        world = self._world
        if world.errors:
            raise world.errors[0]
        if world.head.broker is None:
            return
        cluster = world.head.broker.cluster
        for node in cluster.nodes.values():
            if node.connected:
                self._connected_at[node.name] = world.now
        self._check_memory(cluster)
        self._sickness.check(cluster)
        self.bookings.check(cluster)
        nodes = [(node.boot, node.report, len(node.tenants)) for node in cluster.nodes.values()]
        if world.happened["work is split"] and (
            cluster.cascades or cluster.graph.has_news or world.head.broker._commands.under_way
        ):
            self._check_holdings(cluster)
        elif self._explained != (cluster, self._commits, nodes):
            self._explained = cluster, self._commits, nodes
            self._check_holdings(cluster)
            self._check_waiting(cluster)

    def _check_memory(self, cluster):
        for number, stored in self._stored.items():
            if known := cluster.submissions.get(number):
                same = known.jobs == stored.jobs and known.tally == stored.tally
                same = same and pack(known.template) == pack(stored.template)
                assert same, f"memory and the ledger differ on job {number}"
            else:
                assert not stored.tally.unfinished, f"job {number} is not in memory"
        assert cluster.submissions.keys() <= self._stored.keys(), "memory is ahead of the ledger"

    def _check_holdings(self, cluster):
        stored = {
            (placement.node, attempt.key)
            for job in self.jobs()
            for attempt in (*job.attempts, *job.withdrawn)
            for placement in attempt.placements
            if not placement.released
        }
        known = {
            (node.name, key)
            for node in cluster.nodes.values()
            for key, tenant in node.tenants.items()
            if tenant.job
        }
        assert known == stored, "memory and the ledger differ on what nodes hold"

    def _check_waiting(self, cluster):
        views = JobViews(cluster)
        for job in self.jobs():
            submission = self._stored[job.number]
            if job.attempt and job.attempt.services and not job.stopping:
                assert standing(self._stored, submission, job) == "met" or not job.started, (
                    f"job {job.id} runs on without its service"
                )
            is_unused = submission.spec.service and job.had_users
            if job.reason == "dependency" and not is_unused and not self._is_half_retried(job):
                verdict = standing(self._stored, submission, job)
                assert verdict == "never", f"job {job.id} is cancelled, but could yet run"
            if not job.waiting:
                continue
            verdict = standing(self._stored, submission, job)
            assert verdict != "never", f"job {job.id} waits for what can never be"
            info = views.job(cluster.submissions[job.number], job)
            self._world.happened[f"waited: {info.reason}"] += 1
            if job.held or verdict == "wait":
                reasons = ["held" if job.held else "dependency"]
            elif submission.template.begin and not job.started:
                reasons = ["begin"]
            elif job.retry_at or (job.attempts and job.attempts[-1].maybe_alive):
                reasons = ["retry"]
            else:
                limited = submission.template.limit or self._world.head.config.max_gpus_per_user
                reasons = ["resources", "priority", *(["limit"] if limited else [])]
            reasons += ["booking"] if cluster.bookings and "resources" in reasons else []
            reasons += ["dependency"] if submission.needs else []  # its node may be out of reach
            if submission.template.singleton:
                others = namesakes(self._stored, submission)
                have_begun = (j for it in others if it.tally.unfinished for j in it.jobs.values())
                reasons += ["dependency" for j in have_begun if j.attempts or j.withdrawn]
            assert info.message, f"job {job.id} does not say why it waits"
            assert info.reason in reasons, f"job {job.id} gives a wrong reason: {info.message}"

    # Once all is over

    def check_at_the_end(self):
        ledger = self._world.head.ledger
        for number, submission in self._stored.items():
            assert ledger.submission(number, with_jobs=True).jobs == submission.jobs
        for job in self.jobs():
            for attempt in job.attempts:
                for placement in attempt.placements:
                    self._check_outcome(job, attempt, placement)
            self._check_verdict(job)
        recorded = {attempt.key for job in self.jobs() for attempt in job.attempts}
        for part in (part for key in self._parts.keys() - recorded for part in self._parts[key]):
            assert part.started_at is None, f"job {part.launch.job} ran, and was taken back"

    def _check_outcome(self, job, attempt, placement):
        parts = [part for part in self._parts[attempt.key] if part.node == placement.node]
        if (attempt.key, placement.node) in self._revoked or any(part.erased for part in parts):
            return
        true = [part.outcome for part in parts if part.outcome]
        if true:
            assert true == [placement.outcome], f"job {job.id} ended as {true}, not as recorded"
        else:
            assert placement.outcome.reason, f"job {job.id} succeeded without running"

    def _check_verdict(self, job):
        if job.state == "cancelled" or self._stored[job.number].spec.service:
            return
        if self._stored[job.number].spec.batch:
            self._check_script(job)
            return
        successes = [
            all(placement.outcome.reason is None for placement in attempt.placements)
            for attempt in job.attempts
            if attempt.outcome.reason != "user"
        ]
        success = any(successes)
        if success and job.state == "failed" and self._may_be_rerun(job.number):
            success = successes[-1]
        self._world.happened["late success"] += success and job.message is not None
        assert success == (job.state == "succeeded"), f"job {job.id} is wrongly {job.state}"

    def _check_script(self, job):
        """Its result is the job's, unless another node was lost."""
        assert job.reason != "requeued", f"job {job.id} ended by being requeued"
        scripts = [attempt.placements[0].outcome for attempt in job.attempts]
        if job.state == "succeeded":
            assert any(it.reason is None for it in scripts), f"job {job.id} wrongly succeeded"
        elif scripts[-1].reason is None:
            others = [each.outcome.reason for each in job.attempts[-1].placements[1:]]
            was_lost = job.reason == "lost" or job.reason in others
            assert was_lost, f"job {job.id} wrongly failed"
