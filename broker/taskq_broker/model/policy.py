"""What the settings grant and allow each user and project."""

from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_protocol.host.config import Config, ProjectConfig
from taskq_protocol.values.units import counted

GPU_ROUNDING = 1e-6  # shares add up in floating point

# Jobs keep the name of a project that has been removed.
_REMOVED = ProjectConfig()


def account_of(project: str, user: str = "") -> str:
    """Under which a project's GPUs are counted, or a user's part of them. A user's is their name.

    No name has a colon, so the three kinds never meet.
    """
    return f"{project}:{user}"


class Quota(NamedTuple):
    """The most GPUs that the ordinary jobs of a user or a project hold at once."""

    account: str
    most: int
    holder: str  # as messages name them
    key: str = "max_gpus"

    @property
    def is_a_projects(self) -> bool:
        return self.account != self.holder

    @property
    def rule(self) -> str:
        who = "a user" if self.key == "max_gpus_per_user" else self.holder
        return f"{who} may hold {counted(self.most, 'GPU')} ({self.key})"

    def allows(self, gpus: float) -> bool:
        return gpus <= self.most + GPU_ROUNDING

    def covers(self, user: str, project: str | None) -> bool:
        return self.account in (user, project and account_of(project))


class Policy:
    def __init__(self, settings: Config) -> None:
        self.projects = settings.projects
        self._usual_quota = settings.broker.max_gpus_per_user
        self._quotas = {
            user: Quota(user, its.max_gpus, user)
            for user, its in settings.users.items()
            if its.max_gpus is not None
        } | {
            account_of(name): Quota(account_of(name), its.max_gpus, f"project {name}")
            for name, its in self.projects.items()
            if its.max_gpus is not None
        }
        self.has_quotas = bool(self._usual_quota or self._quotas)
        self.has_guarantees = any(each.gpus for each in self.projects.values())
        self.has_budgets = any(each.gpu_hours is not None for each in self.projects.values())

    def project(self, name: str | None) -> ProjectConfig:
        return self.projects.get(name or "", _REMOVED)

    def user_quota(self, user: str) -> Quota | None:
        if user in self._quotas or self._usual_quota is None:
            return self._quotas.get(user)
        return Quota(user, self._usual_quota, user, "max_gpus_per_user")

    def quotas(self, demand: Demand) -> list[Quota]:
        """Those that bind it, its user's first."""
        if not self.has_quotas or demand.preemptible or not demand.gpus:
            return []
        of_project = self._quotas.get(account_of(demand.project)) if demand.project else None
        return [each for each in (self.user_quota(demand.user), of_project) if each]

    def budget(self, project: str | None) -> float | None:
        """In GPU-seconds a month."""
        hours = self.project(project).gpu_hours
        return None if hours is None else hours * 3600
