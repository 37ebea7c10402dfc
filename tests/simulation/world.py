"""One seeded run: a storm of work and faults, and then a calm in which all must finish."""

import logging
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count
from random import Random

from taskq_protocol.host.config import BrokerConfig, Duration
from taskq_protocol.messages.administration import Drain, Revoke
from taskq_protocol.messages.requests import Release
from tests.simulation.clients import Clients
from tests.simulation.head import Head
from tests.simulation.machine import Machine
from tests.simulation.network import Network
from tests.simulation.promises import Promises

_STEP_SECONDS = 0.5
_STORM_SECONDS = 70
_LONGEST_CALM_SECONDS = 2000
_LOST_AFTER = Duration(14)
_MAX_GRACE = Duration(4)
_YEAR = 365 * 86400

# The chance of each at every step, commit or launch. A seed has only some, since all the
# faults together would keep jobs from getting far.
CHANCES = {
    "broker crash": 0.01,
    "crash before a commit": 0.02,
    "crash after a commit": 0.03,
    "error after a commit": 0.02,
    "full disk": 0.008,
    "agent crash": 0.03,
    "reboot": 0.015,
    "orderly reboot": 0.015,
    "wipe": 0.01,
    "revocation": 0.01,
    "partition": 0.02,
    "outsider": 0.04,
    "drain": 0.02,
    "launch fault": 0.05,
    "sick disk": 0.02,
    "sick GPU": 0.03,
    "agent hangs": 0.015,
    "broker hangs": 0.005,
    "clock jump": 0.02,
    "clone": 0.02,
}
# Only for a run that asks for them.
_ON_REQUEST = {
    "work is split": 0.4,  # it excuses a little: see `Promises._is_half_retried`
    "reboot at a start": 0.25,  # a moment that other reboots seldom hit
}


# What the users of a seed submit: its chance at every step, and its share of the seeds.
_WORK = {
    "submit": (0.11, 7),
    "sweep": (0.015, 1),
    "churn": (0.15, 0),
    "gpu_sweep": (0.02, 1),
    "training": (0.06, 1),
    "serving": (0.2, 0),
    "batch_work": (0.35, 0),
    "booking": (0.35, 0),
}


def simulate(seed, work=None, faults=()):
    """Raises AssertionError at the first broken promise. Returns a count of what happened.

    `work` and `faults` steer it towards a rare case.
    """
    world = World(seed)
    with closing(world.head.ledger), _broker_errors(world.errors):
        try:
            world.run(work, faults)
        except Exception as error:
            error.add_note(f"{world.now} s into `python -m tests.simulation {seed}`")
            raise
    return world.happened


class World:
    def __init__(self, seed):
        self.random, self.now = Random(seed), 0.0
        self.happened, self.errors = Counter(), []
        self._chances, self._tokens = {}, count()
        self.network = Network(self)
        quota = self.random.choice([None, None, 1, 2, 3])
        lost_after = self.random.choice([None, _LOST_AFTER])
        config = BrokerConfig(lost_after=lost_after, max_grace=_MAX_GRACE, max_gpus_per_user=quota)
        self.head = Head(self, config)
        self._clones = []
        self.machines = [Machine(self, f"node{n}") for n in range(self.random.choice([2, 3, 3]))]
        self.promises = Promises(self)

    def token(self):
        return f"t{next(self._tokens)}"

    def strikes(self, fault):
        struck = fault in self._chances and self.random.random() < self._chances[fault]
        self.happened[fault] += struck
        return struck

    def run(self, work, faults):
        self.head.step()
        self.clients = Clients(self)
        for machine in self.machines:
            self._join(machine)
        self._storm(work, faults)
        self._calm()
        self.promises.check_at_the_end()

    def _storm(self, work, faults):
        random, network = self.random, self.network
        self._chances = {fault: p for fault, p in CHANCES.items() if random.random() < 0.4}
        known = CHANCES | _ON_REQUEST
        self._chances = {fault: 2 * known[fault] for fault in faults} or self._chances
        network.loss, network.repetition, network.delay = random.choices([0, 0, 0.02, 0.1], k=3)
        clients = self.clients
        work = work or random.choices(list(_WORK), [share for _, share in _WORK.values()])[0]
        submitting = _WORK[work][0], getattr(clients, work)
        while self.now < _STORM_SECONDS:
            for chance, act in submitting, (0.1, clients.change), (0.01, clients.look):
                if random.random() < chance:
                    act()
            self._make_trouble(random.choice(self.machines))
            self._step()

    def _make_trouble(self, machine):
        random, head = self.random, self.head
        if self.strikes("broker crash"):
            head.crash()
        if self.strikes("full disk"):
            head.fill_disk(random.choice([1, 5, 25]))
        if self.strikes("agent crash"):
            machine.crash_agent(random.choice([0, 0, 3, 15]))
        if self.strikes("reboot"):
            machine.reboot(random.choice([1, 5, 30]))
        if self.strikes("orderly reboot"):
            machine.shut_down(random.choice([1, 5, 30]))
        if self.strikes("wipe"):
            machine.wipe(random.choice([0, 5]))
        if self.strikes("partition"):
            self.network.cut_until[machine.name] = self.now + random.choice([3, 13, 30, 45])
        if self.strikes("outsider"):
            machine.outsiders[random.choice(machine.gpus)] = self.now + random.choice([1, 5, 20])
        if self.strikes("sick disk"):
            machine.sick_until = self.now + random.choice([2, 10, 40])
        if self.strikes("sick GPU") and not any(each.sick_gpus for each in self.machines):
            machine.sick_gpus[machine.gpus[0]] = self.now + random.choice([5, 60, 100])
        if self.strikes("agent hangs"):
            machine.hung_until = self.now + random.choice([1, 6, 25])
        if self.strikes("broker hangs"):
            head.hung_until = self.now + random.choice([3, 20])
        if self.strikes("clock jump"):
            head.clock_error = random.choice([0, 30, -30, 2 * _YEAR, -2 * _YEAR])
        if self.strikes("clone") and self._is_connected(machine):
            self._clones.append(machine.clone())
        if self.strikes("drain"):
            self.clients.drain(machine)
        if machine.key is None:
            if random.random() < 0.15:
                self._join(machine)
        elif self.strikes("revocation"):
            self.promises.on_revoking(machine)
            head.ask(Revoke(machine.name))
            machine.key = machine.key if machine.key in head.ledger.members() else None

    def _calm(self):
        self._chances, self._clones = {}, []
        self.network.mend()
        last_straggler = self.network.quiet_from
        while self.now <= last_straggler or self.clients.unanswered or not self._is_finished():
            unfinished = self.now > _STORM_SECONDS + _LONGEST_CALM_SECONDS
            assert not unfinished, f"never finished: {self.promises.unfinished()}"
            if self.now % 5 == 0:
                self._clear_the_way()
            self._step()

    def _clear_the_way(self):
        if self.head.broker:
            self.clients.cancel_unused(self.head.broker.cluster.services.unfinished.values())
        for machine in self.machines:
            if machine.key is None:
                self._join(machine)
            machine.end_strays({job.attempt.key for job in self.promises.jobs() if job.attempt})
        for node in self.head.ledger.nodes():
            known = self.head.broker and self.head.broker.cluster.nodes.get(node.name)
            if node.drained or node.drained_gpus or (known and known.set_aside):
                self.head.ask(Drain(node=node.name, drained=False))
        if held := [str(job.id) for job in self.promises.jobs() if job.held and job.waiting]:
            self.head.ask(Release(ids=held, force=True))

    def _is_finished(self):
        broker = self.head.broker
        if broker is None or broker.cluster.submissions:
            return False
        return not any(machine.spool for machine in self.machines)

    def _join(self, machine):
        machine.key = self.head.admit(node=machine.name)
        machine.crash_agent(0)

    def _is_connected(self, machine):
        node = self.head.broker and self.head.broker.cluster.nodes.get(machine.name)
        return bool(node and node.connected)

    def _step(self):
        self.now += _STEP_SECONDS
        self.clients.step()
        # Only the original's presence gives such a clone away, so it is stopped with that.
        self._clones = list(filter(self._is_connected, self._clones))
        for machine in (*self.machines, *self._clones):
            machine.step()
        self.head.step()
        self.promises.check()


@contextmanager
def _broker_errors(errors):
    """Collects the exceptions that the broker logs and survives, and mutes both daemons."""
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.extend([record.exc_info[1]] if record.exc_info else [])
    loggers = [logging.getLogger(name) for name in ("taskq_broker", "taskq_agent")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
