"""A bench with projects, whose settings can be reloaded."""

from collections import Counter

import msgspec

from taskq_broker.core import adopting
from taskq_broker.core.requests.reconfiguring import reconfigure
from taskq_broker.core.requests.updating import on_update
from taskq_broker.core.steps import Unfinished, step
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.host.config import Config
from taskq_protocol.messages import requests
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.specs import ArraySpec
from taskq_protocol.values.ids import parse_id
from tests.simulation.test_services import Lab

HOUR = 3600
MEMBERS = {"vision": ["ann", "amy"], "speech": ["ben"], "robots": ["cy"]}


class ProjectLab(Lab):
    """Its projects have the usual MEMBERS, unless they say otherwise."""

    def __init__(self, *nodes, **settings):
        super().__init__(*nodes)
        self.reload(**settings)

    def reload(self, *, users=None, quota=None, **projects):
        table = {
            "broker": {"max_gpus_per_user": quota},
            "users": {user: {"max_gpus": most} for user, most in (users or {}).items()},
            "projects": {
                name: {"members": MEMBERS.get(name, [])} | its for name, its in projects.items()
            },
        }
        reconfigure(self.cluster, msgspec.convert(table, Config))
        self.settle()

    def flood(self, user, count, **options):
        return self.submit(user, array=ArraySpec(list(range(count))), **{"gpus": 1} | options)

    def update(self, id, caller=None, *, force=False, **changes):
        caller = caller or Caller(self.users[parse_id(str(id)).number])
        request = requests.Update(ids=[str(id)], amendment=Amendment(changes=changes), force=force)
        result = on_update(self.cluster, caller, request)
        assert not isinstance(result, Unfinished)
        self.settle()

    def job(self, id):
        id = parse_id(str(id))
        submission = step(self.cluster.pace, adopting.load(self.cluster, id.number))
        return submission, submission.jobs[id.task]

    def info(self, id):
        return JobViews(self.cluster).job(*self.job(id))

    def spec(self, id):
        submission, job = self.job(id)
        return submission.as_it_stands(job)

    def gpus(self, id):
        spec = self.spec(id)
        return spec.gpus * (spec.gpu_fraction or 1) * (spec.nodes or 1)

    def held(self):
        """GPUs by project, or by user where there is none."""
        held = Counter()
        for id in self.runs:
            held[self.spec(id).project or self.job(id)[0].user] += self.gpus(id)
        return held

    def on(self, node):
        return [id for id, run in self.runs.items() if node in run.allocations]

    def oldest(self):
        return next(iter(self.runs))

    def go_to(self, moment):
        """Whatever runs goes on."""
        self.now = moment
        self.cluster.now = Instant(moment, moment)
        self.settle()

    @property
    def reserved(self):
        reservation = self.cluster.scheduler.plan.reservation
        return reservation and reservation.entry.number
