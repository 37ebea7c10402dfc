"""Seeded crowds of jobs that differ a little, and all that the scheduler decides about them."""

from contextlib import closing, suppress
from random import Random

from taskq_broker.core.requests.booking import on_book
from taskq_broker.core.steps import step
from taskq_broker.model.callers import Caller
from taskq_protocol.errors import Refused
from taskq_protocol.messages.bookings import Book
from taskq_protocol.messages.specs import ArraySpec, Begin
from tests.simulation.bench import GIB
from tests.simulation.project_lab import HOUR, ProjectLab

_USERS = ["ann", "amy", "ben"]
_HARDWARE = [["T4"] * 4, ["A100"] * 4, ["T4", "A100"], ["A100"] * 2]
_KINDS = [
    *[{"gpus": 1}] * 4,
    *[{"gpus": 0}] * 2,
    {"gpus": 2},
    {"gpus": 1, "nodes": 2},
    {"gpus": 1, "preemptible": True},
    {"gpus": 1, "priority": 1},
    {"gpus": 1, "on": ("node0",)},
    {"gpus": 1, "array": ArraySpec([0, 1])},
]
_AMOUNTS = {
    "mem": lambda rng: rng.randrange(2 * GIB, 7 * GIB),
    "cpus": lambda rng: rng.randrange(4, 8),
    "gpu_mem": lambda rng: rng.randrange(4 * GIB, rng.choice([15, 15, 30]) * GIB),
    "time_limit": lambda rng: rng.randrange(10, rng.choice([600, 3 * HOUR, 40 * HOUR])),
    "name": lambda rng: rng.choice("abcdef"),
}


def decisions(seed, events=70):
    """Yields what runs where, and the plan, after each event."""
    rng, lab = Random(seed), ProjectLab()
    with closing(lab.ledger):
        for _ in range(rng.choice([1, 1, 2, 3])):
            lab.add_node(rng.choice(_HARDWARE))
        lab.reload(**_settings(rng))
        kinds = [_kind(rng) for _ in range(rng.choice([2, 3, 4]))]
        for _ in range(events):
            with suppress(Refused):
                _happen(lab, rng, kinds)
            yield _state(lab)


def _settings(rng):
    projects = {
        name: {
            "gpus": rng.choice([0, 0, 2]),
            "max_gpus": rng.choice([None, 3]),
            "gpu_hours": rng.choice([None, None, 5, 100]),
        }
        for name in rng.choice([[], [], ["vision"], ["vision", "speech"]])
    }
    return {"quota": rng.choice([None, None, 2, 4]), **projects}


def _kind(rng):
    options = rng.choice(_KINDS)
    amounts = [each for each in _AMOUNTS if options["gpus"] or each != "gpu_mem"]
    return rng.choice(_USERS), options, rng.sample(amounts, rng.choice([1, 2, 3]))


def _happen(lab, rng, kinds):
    box = rng.choice(list(lab.boxes.values()))
    match rng.choices(
        ["crowd", "other", "end", "wait", "change", "outsider", "drain", "book"],
        [10, 5, 12, 5, 2, 1, 0.5, 0.2],
    )[0]:
        case "crowd":
            _submit_together(lab, rng, kinds)
        case "other":
            options = rng.choice([{"gpus": 4}, {"gpus": 2}, {}, *_KINDS])
            lab.submit(rng.choice(_USERS), time_limit=rng.choice([None, 60, 2 * HOUR]), **options)
        case "end" if lab.runs:
            id = rng.choice(list(lab.runs))
            lab.end(id, duration=lab.now - lab.runs[id].started_at)
        case "wait":
            lab.wait(rng.choice([1, 100, HOUR]))
            lab.settle()
        case "change" if lab.cluster.submissions:
            number = rng.choice(list(lab.cluster.submissions))
            if rng.random() < 0.5:
                lab.cancel(number)
            else:
                lab.promote(number, by_administrator=rng.random() < 0.5)
        case "outsider":
            lab.toggle_outsider(box, 0)
        case "drain":
            lab.toggle_drain(box)
        case "book":
            start, end = (Begin(lab.now + hours * HOUR, None) for hours in (1, 3))
            request = Book(node=box.name, maintenance=True, start=start, end=end)
            step(lab.cluster.pace, on_book(lab.cluster, Caller("root", admin=True), request))
            lab.settle()


def _submit_together(lab, rng, kinds):
    """One pass sees them all, so that users who have had nothing yet are tied."""
    lab.cluster.paused = "they are being submitted"
    for user, options, amounts in rng.choices(kinds, k=rng.choice([1, 4, 12])):
        with suppress(Refused):
            lab.submit(user, **options, **{each: _AMOUNTS[each](rng) for each in amounts})
    lab.cluster.paused = None
    lab.settle()


def _state(lab):
    scheduler = lab.cluster.scheduler
    plan = scheduler.plan
    return {
        "runs": [(id, run.stopping, dict(run.allocations)) for id, run in lab.runs.items()],
        "reserved": plan.reservation and (plan.reservation.entry, list(plan.reservation.nodes)),
        "preempting": dict(plan.preempting),
        "at quota": dict(plan.at_quota),
        "owed": dict(plan.owed),
        "blocked": {demand for demand in scheduler.backlog.queues if demand in plan.blocked},
        "review": scheduler.review_at,
    }
