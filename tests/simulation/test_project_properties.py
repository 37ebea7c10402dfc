"""Seeded runs with projects, bookings, services, reloads and restarts, against our own books."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from taskq_broker.core.requests.booking import on_book, on_unbook
from taskq_broker.core.steps import step
from taskq_broker.model.callers import Caller
from taskq_broker.model.months import Month
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.errors import Refused
from taskq_protocol.messages.attempts import Launch
from taskq_protocol.messages.bookings import Book, Unbook
from taskq_protocol.messages.specs import ArraySpec, Begin
from tests.simulation import world
from tests.simulation.bench import GRACE
from tests.simulation.project_lab import HOUR, ProjectLab
from tests.simulation.projects import ProjectWorld

_ROUNDING = 1e-2
_ROOT = Caller("root", admin=True)
_USERS = ["ann", "amy", "ben", "cy", "dee"]
_MEMBERS = {"vision": ["ann", "amy"], "speech": ["ben", "ann"], "robots": ["cy"]}


class CheckedLab(ProjectLab):
    """It checks each start against the quotas, budgets and bookings."""

    def __init__(self, *nodes, **settings):
        self.spent, self.happened = Counter(), Counter()
        super().__init__(*nodes, **settings)

    def go_to(self, moment):
        month = Month.at(self.now)
        for id in self.runs:
            self.spent[self.spec(id).project] += self.gpus(id) * (moment - self.now)
        if moment >= month.end:
            self.spent = Counter()
            for id in self.runs:
                self.spent[self.spec(id).project] += self.gpus(id) * (moment - month.end)
        super().go_to(moment)

    def ordinary(self, *, project=None, user=None):
        own = (
            id
            for id in self.runs
            if (self.job(id)[0].user == user if user else self.spec(id).project == project)
        )
        return sum(self.gpus(id) for id in own if not self.spec(id).preemptible)

    def waiting_jobs(self):
        """The first of each kind."""
        return [str(queue[0].id) for queue in self.cluster.scheduler.backlog.queues.values()]

    def why(self, id):
        """Without an estimate, which costs far more."""
        return JobViews(self.cluster)._why_waiting(*self.job(id))

    def _obey(self, name, order):
        super()._obey(name, order)
        if isinstance(order, Launch):
            self._check_room(order.job, name, set(map(int, order.allocation.gpus)))
            if self.gpus(order.job):
                self._check_start(order.job)

    def _check_room(self, id, node, gpus):
        spec, user = self.spec(id), self.job(id)[0].user
        for booking in self.cluster.bookings.unfinished(self.now):
            if booking.node != node or (booking.gpus and gpus.isdisjoint(booking.gpus)):
                continue
            if booking.user == user or (spec.project and booking.project == spec.project):
                self.happened["in its project's booking"] += bool(booking.project)
            elif not spec.preemptible:
                gone_by = self.now + (spec.time_limit or float("inf")) + GRACE
                assert gone_by <= booking.start, f"job {id} will be in booking {booking.id}"

    def _check_start(self, id):
        spec, user, settings = self.spec(id), self.job(id)[0].user, self.cluster.settings
        own = settings.users.get(user)
        quota = own.max_gpus if own else settings.broker.max_gpus_per_user
        if quota and not spec.preemptible:
            assert self.ordinary(user=user) <= quota, f"job {id} is over {user}'s quota"
        if not (project := settings.projects.get(spec.project)):
            return
        if project.max_gpus and not spec.preemptible:
            assert self.ordinary(project=spec.project) <= project.max_gpus, f"{id} is over max_gpus"
        if project.gpu_hours:
            ahead = sum(
                self.gpus(each) * max(0, run.started_at + limit - self.now)
                for each, run in self.runs.items()
                if self.spec(each).project == spec.project and (limit := self.spec(each).time_limit)
            )
            left = project.gpu_hours * HOUR - self.spent[spec.project] - ahead
            assert left > (-_ROUNDING if spec.time_limit else 0), f"job {id} is over the budget"


def _settings(rng):
    """No limit is below the largest job, though one may be below a job and its services."""
    projects = {
        name: {
            "members": members,
            "gpus": rng.choice([0, 2, 2, 4]),
            "max_gpus": rng.choice([None, None, 4, 5]),
            "gpu_hours": rng.choice([None, None, 4, 6]),
            "weight": rng.choice([1, 3]),
        }
        for name, members in _MEMBERS.items()
        if rng.random() < 0.9
    }
    return {"quota": rng.choice([None, 4]), "users": rng.choice([{}, {"ann": 5}]), **projects}


def _submit(lab, rng, *, with_services):
    user = rng.choice(_USERS)
    options = {
        "gpus": rng.choice([0, 1, 1, 2, 3]),
        "preemptible": rng.random() < 0.2,
        "time_limit": rng.choice([None, 600, HOUR]),
        "project": "speech" if user == "ann" and rng.random() < 0.4 else None,
    }
    options |= rng.choice([{}] * 5 + [{"gpus": 1, "gpu_fraction": 0.5}, {"gpus": 2, "nodes": 2}])
    own = [n for n in lab.cluster.services.unfinished if lab.users[n] == user]
    needs = rng.sample(own, min(len(own), rng.choice([0, 1, 1, 2])))
    if with_services and rng.random() < 0.35:
        options |= {"service": True, "time_limit": None, "nodes": None}
    elif rng.random() < 0.3:
        options["array"] = ArraySpec([0, 1, 2, 3])
    with suppress(Refused):
        lab.use(*needs, user=user, wait_for_node=False, **options)


def _book(lab, rng):
    cluster, start = lab.cluster, rng.choice([0, 900, 2 * HOUR])
    holder = rng.choice([*(f"project:{name}" for name in _MEMBERS), "user:cy", None])
    request = Book(
        node=rng.choice(list(lab.boxes)),
        gpus=rng.choice([None, (0,), (0, 1)]),
        holder=holder,
        maintenance=holder is None,
        start=Begin(0, start),
        end=Begin(0, start + HOUR),
    )
    if cluster.bookings and rng.random() < 0.2:
        on_unbook(cluster, _ROOT, Unbook(rng.choice(list(cluster.bookings))))
    elif holder != "user:cy" or "robots" in cluster.settings.projects:
        with suppress(Refused):
            step(cluster.pace, on_book(cluster, _ROOT, request))
    lab.settle()


def _act(lab, rng, *, with_services, with_bookings):
    roll, running = rng.random(), list(lab.runs)
    if with_bookings and roll < 0.1:
        _book(lab, rng)
    elif roll < 0.5:
        _submit(lab, rng, with_services=with_services)
    elif roll < 0.75 and running:
        id = rng.choice(running)
        lab.ready(id) if lab.spec(id).service else lab.end(id)
    elif roll < 0.8:
        lab.see_out()
    elif roll < 0.83:
        lab.restart()
    elif roll < 0.86:
        lab.reload(**_settings(rng))
    elif roll < 0.88 and (waiting := lab.waiting_jobs()):
        lab.promote(lab.job(rng.choice(waiting))[0].number, by_administrator=rng.random() < 0.5)
    else:
        lab.go_to(lab.now + rng.choice([5, 600, 2400]))


def _check_waits(lab, *, with_services):
    """A job within its guarantee and limits waits only for ordinary jobs, and for no borrower."""
    plan, projects = lab.cluster.scheduler.plan, lab.cluster.settings.projects

    def is_guaranteed(id):
        spec = lab.spec(id)
        if spec.preemptible or spec.project not in projects:
            return False
        preempting = (str(entry.id) for entry in plan.preempting)
        promised = sum(lab.gpus(it) for it in preempting if lab.spec(it).project == spec.project)
        left = projects[spec.project].gpus - lab.ordinary(project=spec.project) - promised
        return 0 < lab.gpus(id) <= left

    reserved = plan.reservation and plan.reservation.entry
    for id in lab.waiting_jobs():
        (reason, message, *_), entry = lab.why(id), lab.job(id)[1]
        lab.happened.update(
            word for word in ("budget", "max_gpus)", "guarantee") if word in message
        )
        assert "waits behind a job" not in message, f"job {id} is not truly explained"
        if "budget" in message:
            assert not reserved or str(reserved.id) != id, f"job {id} keeps room without a budget"
        is_short = reason in ("resources", "priority") and "leave" not in message
        if is_short and is_guaranteed(id) and not (with_services or lab.cluster.bookings):
            if not _fits_beside_promises(lab, id):
                continue
            assert reserved, f"no room is kept for job {id}"
            is_ahead = reserved.tier < entry.tier or is_guaranteed(str(reserved.id))
            assert is_ahead or reserved in plan.preempting, f"job {id} waits behind a borrower"


def _fits_beside_promises(lab, id):
    """If not, it can reserve only once the jobs for which room is being cleared have started."""
    spec, promised = lab.spec(id), lab.cluster.scheduler.plan.promised
    taken = {name: {gpu for it in its for gpu in it.gpus} for name, its in promised.items()}
    left = (len(box.models) - len(taken.get(name, ())) for name, box in lab.boxes.items())
    return sum(gpus >= spec.gpus for gpus in left) >= (spec.nodes or 1)


def _check_no_pass_is_missed(lab):
    is_clearing = bool(lab.cluster.scheduler.plan.preempting)
    before = {id: run.stopping for id, run in lab.runs.items()}
    lab.cluster.scheduler.reconsider()
    lab.settle()
    after = {id: run.stopping for id, run in lab.runs.items()}
    # While room is being cleared, a job may start a grace later than it could.
    assert {id: it for id, it in after.items() if id in before or not is_clearing} == before


def _finish(lab):
    """Bookings run out, and only a limit that rules out every waiting job is lifted."""
    lab.go_to(lab.now + 3 * HOUR)
    for _ in range(400):
        if not lab.cluster.submissions:
            return
        lab.see_out()
        busy = [id for id in lab.runs if not lab.spec(id).service]
        for id in list(lab.runs):
            if id in lab.runs:
                lab.end(id) if id in busy else lab.ready(id)
        for number, job in list(lab.cluster.services.unfinished.items()):
            if not job.had_users:
                lab.cancel(number)
        lab.go_to(lab.now + 11)
        waits = [] if busy else [lab.why(id) for id in lab.waiting_jobs()]
        is_idle = not any(map(lab.gpus, lab.runs))  # a service without GPUs stays for its users
        if waits and is_idle and all("with its services" in it.message for it in waits):
            lab.reload()
        elif any(it.reason == "limit" for it in waits):
            lab.go_to(Month.at(lab.now).end)
    pytest.fail("\n".join(f"{id}: {lab.info(id).message}" for id in lab.waiting_jobs()))


def play(seed, *, with_services, with_bookings):
    rng = random.Random(seed)
    lab = CheckedLab(*rng.choice([[4], [4, 2], [3, 3, 2]]), **_settings(rng))
    for _ in range(50):
        _act(lab, rng, with_services=with_services, with_bookings=with_bookings)
        if not with_services:
            _check_no_pass_is_missed(lab)
        _check_waits(lab, with_services=with_services)
    _finish(lab)
    lab.ledger.close()
    return lab.happened


@pytest.mark.parametrize("with_services", [False, True])
def test_limits_guarantees_and_budgets_hold_and_every_job_ends(with_services):
    happened = Counter()
    for seed in (*range(12), *([285] if with_services else [164, 226])):
        try:
            happened += play(seed, with_services=with_services, with_bookings=seed % 2)
        except BaseException as error:
            error.add_note(f"with seed {seed}")
            raise
    assert happened.keys() == {"budget", "max_gpus)", "guarantee", "in its project's booking"}


@pytest.mark.timeout(600)
def test_the_promises_hold_with_projects_through_faults(monkeypatch):
    monkeypatch.setattr(world, "World", ProjectWorld)
    runs = enumerate(["submit", "serving", "gpu_sweep", "booking", "submit"])
    assert sum((world.simulate(*run) for run in runs), Counter())["a budget renews"]
