"""What must hold of the scheduler after every event on a bench."""

import re
from collections import Counter
from unittest import mock

from taskq_broker.scheduler.queue.families import Blocked
from taskq_broker.scheduler.room.fleet import Fleet
from tests.simulation import oracle
from tests.simulation.bench import GRACE

_ROUNDING = 1e-6


def nothing_is_over_allocated(bench):
    for box in bench.boxes.values():
        taken = sum(oracle.tenants(bench, box).values(), Counter())
        assert taken <= oracle.capacity(box), f"{box.name} is over-allocated"
    for user in set(bench.users.values()) if bench.quota else ():
        assert oracle.gpus_held(bench, user) <= bench.quota + _ROUNDING, f"{user} is over quota"


def no_job_waits_needlessly(bench):
    for number in bench.waiting:
        spec = bench.specs[number]
        if number not in _preempting(bench):
            nodes = sum(_could_start(bench, number, box) for box in bench.boxes.values())
            if nodes >= (spec.nodes or 1):
                assert _quota_forbids(bench, number), f"job {number} could start"


def some_blocked_job_has_a_reservation(bench):
    if _reserved(bench):
        return
    for number in set(bench.waiting) - _preempting(bench).keys():
        spec = bench.specs[number]
        promised = {name for names in _preempting(bench).values() for name in names}
        others = [box for box in bench.boxes.values() if box.name not in promised]
        if _fits_when_empty(spec, others) and not spec.preemptible:
            assert _quota_forbids(bench, number), f"job {number} could starve"


def shortcuts_hide_nothing(bench):
    """A pass that tries every job on every node finds no more to do."""
    before = {number: run.stopping for number, run in bench.runs.items()}
    plan = bench.cluster.scheduler.plan
    blocked, plan.blocked = plan.blocked, Blocked()
    bench.cluster.scheduler.needs_pass = True
    with mock.patch.object(Fleet, "sample", lambda fleet, *_: iter(fleet.available.values())):
        bench.settle()
    assert {number: run.stopping for number, run in bench.runs.items()} == before
    plan.blocked = blocked


def explanations_are_true(bench):
    for number in bench.waiting:
        info, spec = bench.info(number), bench.specs[number]
        said = f"job {number} says: {info.message}"
        roomy = [box for box in bench.boxes.values() if _ways_now(bench, spec, box)]
        if info.reason == "limit":
            assert _quota_forbids(bench, number), said
        elif info.reason == "priority":
            node, ahead = re.search(r"on (\S+) is kept for job (\d+)", info.message).groups()
            assert len(roomy) >= (spec.nodes or 1), said
            assert int(ahead) != number, said
            assert node in _kept_for(bench, int(ahead)), said
        elif "preemptible jobs to leave" in info.message:
            names = _preempting(bench)[number]
            on_them = (run for run in bench.runs.values() if run.allocations.keys() & set(names))
            assert any(run.stopping for run in on_them), said
        else:
            assert info.reason == "resources", said
            assert len(roomy) < (spec.nodes or 1), said
            assert ("it is next" in info.message) == (number == _reserved(bench)), said
            _check_free_gpus(bench, spec, info.message, said)
        _check_expected_start(bench, number, info, said)
        _check_blockers(bench, number, info, said)


def _check_blockers(bench, number, info, said):
    """The jobs that it names are as it says, and their end would make room."""
    blockers = list(map(int, info.blocked_by))
    if info.reason == "priority":
        number, *blockers = blockers
        assert f"kept for job {number}," in info.message, said
    named = re.findall(r"job (\d+) \((\w+)'s \"(\w+)\", ([^)]*)\)", info.message)
    assert [int(id) for id, *_ in named] == blockers[:3], said
    assert (f"and {len(blockers) - 3} more" in info.message) == (len(blockers) > 3), said
    for id, user, name, progress in named:
        spec, run = bench.specs[int(id)], bench.runs[int(id)]
        assert (user, name) == (bench.users[int(id)], spec.name), said
        assert (progress == "stopping") == run.stopping, said
        assert run.stopping or ("no --time" in progress) == (spec.time_limit is None), said
    if number in _preempting(bench):
        assert all(bench.runs[each].stopping for each in blockers), said
    elif number == _reserved(bench) or (info.reason == "resources" and blockers):
        _check_their_end_makes_room(bench, number, blockers, said)
    elif info.reason == "resources":
        assert not _fits_when_empty(bench.specs[number], bench.boxes.values()), said


def _check_their_end_makes_room(bench, number, blockers, said):
    spec, is_reserved = bench.specs[number], number == _reserved(bench)
    gone = {*blockers, *(n for n in bench.runs if is_reserved and bench.specs[n].preemptible)}
    cleared = {
        name
        for name, box in bench.boxes.items()
        if oracle.ways(
            spec, box, [t for n, t in oracle.tenants(bench, box).items() if n not in gone]
        )
    }
    assert all(bench.runs[each].allocations.keys() & cleared for each in blockers), said
    if _fits_when_empty(spec, bench.boxes.values()):
        assert len(cleared) >= (spec.nodes or 1), said
    if is_reserved:
        assert all(bench.info(each).blocking == str(number) for each in blockers), said


def _check_expected_start(bench, number, info, said):
    is_promised = info.expected_start is not None and not info.estimated
    assert is_promised == ("expected to start within" in info.message), said
    assert not is_promised or number == _reserved(bench), said
    assert info.expected_start is None or info.expected_start.timestamp() > bench.now, said
    is_allowed = bench.quota is None or oracle.quota_need(bench, number) <= bench.quota + _ROUNDING
    could_run = is_allowed and _fits_when_empty(bench.specs[number], bench.boxes.values())
    assert (info.expected_start is not None) == could_run, said


class Deadline:
    """A reserved job starts by the time that limits give, or once what ran before it has ended.

    Preemptible jobs may fill its room meanwhile, and then get their grace. Jobs may pass it while
    that time is unknown or far off, and it then waits for those too.
    """

    def __init__(self):
        self._number = None

    def waive(self):
        """Outsiders, drains and those who reorder the queue may all delay it."""
        self._number = None

    def check(self, bench):
        if self._number not in bench.waiting:
            self._number = None
        if self._number is None and _reserved(bench):
            self._number, self._expected = _reserved(bench), float("inf")
            self._passed = False
            self._elders = {run.key for run in bench.runs.values()}
            self._elders |= set(_preempting(bench))
        if self._number is None:
            return
        number, running = self._number, {run.key for run in bench.runs.values()}
        assert number == _reserved(bench), f"job {number} lost its reservation"
        if number in _preempting(bench):
            return
        reservation = bench.cluster.scheduler.plan.reservation
        if any(each.passers for each in reservation.nodes.values()):
            assert self._passed or self._expected > bench.now + 3600, f"job {number} was passed"
            self._passed = True
        if self._passed:
            _check_it_waits_only_for(bench, reservation)
        elif (expected := reservation.start_by) < float("inf"):
            assert expected <= self._expected, f"job {number} was put off"
            self._expected = expected
            assert bench.now <= self._expected, f"job {number} is late"
        else:
            assert self._expected == float("inf"), f"job {number} lost its expected start"
            assert self._elders & running, f"job {number} waits for later jobs"


def _check_it_waits_only_for(bench, reservation):
    """Its elders and passers. With those gone, the oracle must find it room on each node."""
    spec = bench.specs[reservation.entry.number]
    for name, reserved in reservation.nodes.items():
        box, awaited = bench.boxes[name], reserved.elders | reserved.passers
        others = [
            taken
            for number, taken in oracle.tenants(bench, box).items()
            if not bench.specs[number].preemptible and bench.runs[number].key not in awaited
        ]
        assert oracle.ways(spec, box, others), f"job {reservation.entry.number} waits for others"


def _reserved(bench):
    reservation = bench.cluster.scheduler.plan.reservation
    return reservation and reservation.entry.number


def _preempting(bench):
    return {entry.number: names for entry, names in bench.cluster.scheduler.plan.preempting.items()}


def _kept_for(bench, number):
    held = bench.cluster.scheduler.plan.reservation.nodes if number == _reserved(bench) else ()
    return {*held, *_preempting(bench).get(number, ())}


def _ways_now(bench, spec, box):
    return oracle.ways(spec, box, oracle.tenants(bench, box).values())


def _could_start(bench, number, box):
    """Whether the job fits, ending preemptible jobs if it may, and delays no one ahead."""
    spec, reserved = bench.specs[number], _reserved(bench)
    if any(box.name in names for names in _preempting(bench).values()):
        return False
    everyone = oracle.tenants(bench, box)
    firm = [taken for n, taken in everyone.items() if not bench.specs[n].preemptible]
    ways = oracle.ways(spec, box, everyone.values() if spec.preemptible else firm)
    if spec.preemptible or reserved in (None, number) or box.name not in _kept_for(bench, reserved):
        return bool(ways)
    expected = bench.cluster.scheduler.plan.reservation.turn_by
    start = bench.now if _ways_now(bench, spec, box) else bench.now + GRACE
    if spec.time_limit and start + spec.time_limit + GRACE <= expected < float("inf"):
        return bool(ways)
    return any(oracle.cannot_delay(way, bench.specs[reserved], box, firm) for way in ways)


def _fits_when_empty(spec, boxes):
    return sum(bool(oracle.ways(spec, box, [])) for box in boxes) >= (spec.nodes or 1)


def _quota_forbids(bench, number):
    """The quota is also kept for the user's jobs that are next, or that met it first."""
    if bench.quota is None or not (need := oracle.quota_need(bench, number)):
        return False
    user, quota = bench.users[number], bench.quota + _ROUNDING
    own = {n: oracle.quota_need(bench, n) for n in bench.waiting if bench.users[n] == user}
    del own[number]
    room = quota - oracle.gpus_held(bench, user)
    room -= sum(own[n] for n in own if n == _reserved(bench) or n in _preempting(bench))
    return need > room or any(
        room < own[other] <= quota
        and _place(bench, other) < _place(bench, number)
        and _fits_when_empty(bench.specs[other], bench.boxes.values())
        for other in own
    )


def _place(bench, number):
    job = bench.cluster.submissions[number].jobs[None]
    return job.tier, job.priority, number


def _check_free_gpus(bench, spec, message, said):
    if claim := re.search(r"GPUs?; (\S+) has (\d+) (with that much )?free", message):
        box, free = bench.boxes[claim[1]], int(claim[2])
        taken = oracle.tenants(bench, box).values()
        assert len(oracle.fitting_gpus(spec, box, taken)) == free < spec.gpus, said
