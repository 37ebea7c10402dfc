"""A world whose users are in projects, with guarantees, quotas and budgets."""

from collections import Counter

from msgspec.structs import replace

from taskq_protocol.host.config import ProjectConfig
from tests.simulation.promises import Promises
from tests.simulation.world import World

_MONTH = 31 * 86400
_MONTHS_WAITED = 5
_ROUNDING = 1e-2


class ProjectWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        random, head = self.random, self.head
        head.config = replace(head.config, max_gpus_per_user=head.config.max_gpus_per_user or 99)
        members = random.choice([[("ann", "ben")], [("ann",), ("ben",)], [("ann",)]])
        head.projects = {
            f"p{number}": ProjectConfig(
                members=users,
                gpus=random.choice([0, 1, 2]),
                max_gpus=random.choice([None, 2, 3]),
                gpu_hours=random.choice([None, 0.005, 0.04]),
            )
            for number, users in enumerate(members)
        }
        self.promises = ProjectPromises(self)

    def _clear_the_way(self):
        super()._clear_the_way()
        if self.head.broker and any("budget" in str(it) for it in self.promises.unfinished()[0]):
            self._renew_budgets()

    def _renew_budgets(self):
        """A jump takes a running service's time along into the new month, so they end up lifted."""
        head = self.head
        self.happened["a budget renews"] += 1
        head.clock_error += _MONTH
        if self.happened["a budget renews"] > _MONTHS_WAITED:
            head.projects = {
                name: replace(it, gpu_hours=None) for name, it in head.projects.items()
            }
            head.crash()


class ProjectPromises(Promises):
    def on_acknowledged(self, request, number):
        stored = self._world.head.ledger.submission(number, with_jobs=False)
        projects = self._world.head.projects.items()
        own = next((name for name, it in projects if stored and stored.user in it.members), None)
        super().on_acknowledged(replace(request, spec=replace(request.spec, project=own)), number)

    def check_at_the_end(self):
        """Through every crash, each attempt was charged once."""
        super().check_at_the_end()
        charged = Counter()
        for (_, project), seconds in self._world.head.ledger.spending().items():
            charged[project] += seconds
        for project in self._world.head.projects:
            assert abs(charged[project] - self._spent(project)) < _ROUNDING, project

    def _check_dispatch(self, submission, job, attempt):
        super()._check_dispatch(submission, job, attempt)
        name, world = submission.spec.project, self._world
        if not (name and attempt.gpus):
            return
        project, current = world.head.projects[name], self._attempts(name, ended=False)
        held = sum(each.gpus for each in current if not each.preemptible)
        self._expect(held <= (project.max_gpus or held) + _ROUNDING, f"{name} is over max_gpus")
        if project.gpu_hours and not (world.happened["clock jump"] or world.head.clock_error):
            left = project.gpu_hours * 3600 - self._spent(name)
            is_covered = left > attempt.gpus * (job.time_limit or 0) - _ROUNDING
            self._expect(is_covered, f"job {job.id} was started beyond the budget")

    def _attempts(self, project, ended):
        own = (job for job in self.jobs() if self._stored[job.number].spec.project == project)
        return [it for job in own for it in job.attempts if bool(it.outcome) == ended]

    def _spent(self, project):
        ran = (each for each in self._attempts(project, ended=True) if each.started_at)
        return sum(it.gpus * max(0, it.ended_at - it.downtime - it.started_at) for it in ran)
