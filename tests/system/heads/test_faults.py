"""Two heads, a node, a laptop and PostgreSQL in network namespaces, under a stream of submits.

It makes each kind of fault once. FAULTS=100 makes that many, half of them in mid-commit; use -s.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest

from tests.harness import eventually
from tests.harness.heads import Heads
from tests.harness.machines import Network
from tests.harness.postgresql import own_server
from tests.harness.shell import Shell
from tests.system.heads.evidence import Audit, Witness

KINDS = ("kill", "freeze", "cut", "restart")
FAULTS = int(os.environ.get("FAULTS", len(KINDS)))
PROMISED_SECONDS = 20
PAUSE_SECONDS = 0.25
END_SESSIONS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_addr = '{}'"


class Stream:
    def __init__(self, sandbox, shell, ran):
        self.label = shell.home.name
        self._output = sandbox.root / f"{self.label}.told"
        program = Path(__file__).with_name("submitting.py")
        command = [sys.executable, program, shell.home, self.label, ran, str(PAUSE_SECONDS)]
        with self._output.open("w") as output:
            self._process = subprocess.Popen([*shell.machine.prefix, *command], stdout=output)

    def stop(self):
        """Returns what it was told."""
        assert self._process.poll() is None
        self._process.kill()
        self._process.wait()
        return [json.loads(line) for line in self._output.read_text().splitlines()]


class Trial:
    def __init__(self, sandbox):
        self.network = network = Network(sandbox)
        self.server = own_server(sandbox, on=network.head)
        self.heads = heads = Heads(sandbox, self.server.new_database(), network)
        heads.add()
        # These two join before there is a standby, and must learn of it.
        node, laptop = heads.join_node("gpu1"), Shell(sandbox, sandbox.folder("laptop"))
        laptop.machine = network.add_machine("laptop")
        laptop.taskq("login", heads.client.admin.invite("root"))
        heads.add(start=False).machine.pretend_to_have_rebooted()
        heads[1].start()
        heads.until_known(heads[1])
        self.audit, self.witness = Audit(self.server, heads.url), Witness(sandbox, heads)
        self._ran = sandbox.work / "ran"
        self._ran.touch()
        self.streams = [Stream(sandbox, each, self._ran) for each in (node.shell, laptop)]

    def ran(self):
        return self._ran.read_text().split()

    def await_new_jobs(self, since):
        """Until one that each stream submitted after that time has run."""

        def streams_served():
            jobs = (name.rpartition("-") for name in self.ran()[-200:])
            return {label for label, _, at in jobs if float(at) > since}

        eventually(lambda: len(streams_served()) == len(self.streams), patience=60)

    def suffer(self, kind, mid_commit, rng):
        """Returns how long it took for new jobs to run, with the leader still away."""
        self.await_new_jobs(time.monotonic())
        leader, term = self.heads.leader(), self.witness.term
        time.sleep(rng.random() * PAUSE_SECONDS)  # to fall anywhere in a round
        with ExitStack() as fault:
            with self.audit.commit_held() if mid_commit else nullcontext():
                began = time.monotonic()
                fault.enter_context(self._fault(kind, leader, rng))
                in_force = time.monotonic()
            self.await_new_jobs(in_force)
            took = time.monotonic() - began
            self.witness.await_term_after(term)
        eventually(lambda: {head.role for head in self.heads} == {"leader", "standby"})
        eventually(lambda: set(self.heads.roles().values()) == {"leader", "standby"})
        return took

    @contextmanager
    def _fault(self, kind, leader, rng):
        if kind == "kill":
            leader.broker.kill()
            yield
            leader.start()
        elif kind == "restart":
            self.server.restart(rng.choice(["fast", "immediate"]))
            yield
        elif kind == "evict":  # it believes in its lease, and the lock is free at once
            with self.network.partition(leader.machine):
                self.server.sql(END_SESSIONS.format(leader.machine.address))
                yield
        else:
            with leader.frozen() if kind == "freeze" else self.network.partition(leader.machine):
                yield


@pytest.mark.timeout(120 + 60 * FAULTS)
def test_no_fault_loses_or_doubles_a_job_or_makes_two_leaders(sandbox):
    trial, rng, times = Trial(sandbox), random.Random(FAULTS), defaultdict(list)
    for number in range(FAULTS):
        lap, place = divmod(number, len(KINDS))
        kind, mid_commit = KINDS[place], (lap + place // 2 + place) % 2 == 0
        times[kind].append(took := trial.suffer(kind, mid_commit, rng))
        print(f"{number + 1}: {kind}{' in mid-commit' * mid_commit}, {took:.1f} s", flush=True)
    times["evict"].append(trial.suffer("evict", False, rng))

    told = [each for stream in trial.streams for each in stream.stop()]
    client = trial.heads.client
    eventually(lambda: (info := client.ping()).pending + info.running == 0)
    trial.witness.stop()
    jobs, answers, writers = client.jobs(all=True), trial.witness.answers, trial.audit.writers()
    terms = [it.details["term"] for it in client.events() if it.type == "leader"]
    for kind, each in times.items():
        print(f"{kind}: median {statistics.median(each):.1f} s, at most {max(each):.1f} s")
    print(f"{len(told)} submits, {len(jobs)} jobs, {len(terms)} terms, {len(answers)} answers")

    assert [each for each in told if "error" in each] == []
    assert {(it["id"], it["name"]) for it in told} <= {(job.id, job.name) for job in jobs}
    assert len(jobs) - len(told) <= len(trial.streams)  # each was killed in a submit, perhaps
    assert Counter(trial.ran()) == Counter({job.name: 1 for job in jobs})
    assert len({job.name for job in jobs}) == len(jobs)
    assert {(job.state, job.attempt) for job in jobs} == {("succeeded", 1)}

    assert trial.witness.stale_answers() == []
    assert (
        len({(it.term, it.leader) for it in answers}) == len({it.term for it in answers}) > FAULTS
    )
    assert len(writers) == len(set(writers)) > FAULTS  # none wrote again once another had
    assert terms == sorted(set(terms))
    assert max(map(max, times.values())) < PROMISED_SECONDS
