"""All that this node has for running attempts, put together from its settings, and its report."""

from collections.abc import Mapping

from msgspec.structs import replace

from taskq_agent.gpus.monitor import GpuMonitor
from taskq_agent.local import cgroups, lifetime
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.channels import Channels
from taskq_agent.local.containers.offer import Offer
from taskq_agent.local.devices.isolation import GpuIsolation
from taskq_agent.local.devices.logins import Logins
from taskq_agent.local.gpu_users import GpuUsers
from taskq_agent.local.health.node_health import NodeHealth
from taskq_agent.local.hooks.hooks import Hooks
from taskq_agent.local.hooks.receipt_folder import ReceiptFolder
from taskq_agent.local.keepers import Keepers
from taskq_agent.local.launcher import Launcher
from taskq_agent.local.leases import LastHeard
from taskq_agent.local.machine import state_devices
from taskq_agent.local.meters import Meters
from taskq_agent.local.spool import Spool
from taskq_agent.local.steps.away import AwayStep
from taskq_agent.local.steps.batch import BatchStep
from taskq_agent.local.steps.conditions import ConditionsStep
from taskq_agent.local.steps.container import ContainerStep
from taskq_agent.local.steps.cpus import CpuStep
from taskq_agent.local.steps.devices import DeviceStep
from taskq_agent.local.steps.docker import DockerStep
from taskq_agent.local.steps.folder import FolderStep
from taskq_agent.local.steps.gpus import GpuStep
from taskq_agent.local.steps.group import GroupStep
from taskq_agent.local.steps.keeper import KeeperStep
from taskq_agent.local.steps.lease import LeaseStep
from taskq_agent.local.steps.memory import MemoryStep
from taskq_agent.local.steps.port import PortStep
from taskq_agent.local.steps.temporary import TemporaryStep
from taskq_agent.local.sweepers import Sweepers
from taskq_agent.local.users import Users
from taskq_agent.loop import Callback, Loop
from taskq_agent.settings import Settings
from taskq_agent.state import Identity
from taskq_protocol.host.home import Home
from taskq_protocol.messages.nodes import GpuInfo, NodeReport


class Equipment:
    def __init__(
        self,
        loop: Loop,
        home: Home,
        settings: Settings,
        identity: Identity,
        tree: cgroups.Cgroups,
        attempts: Mapping[str, LocalAttempt],
        changed: Callback,
    ) -> None:
        """`attempts` are those that keepers have. `changed` is called when the report has."""
        self._settings, self._tree, self._attempts = settings, tree, attempts
        only_user = settings.machine.only_user
        self.logs = home.log_folder(settings.config.log_dir)
        self.users = Users(identity.name, settings, str(self.logs))
        self.spool = Spool(home.spool)
        devices = state_devices(home)  # only now is the spool's folder sure to exist
        self.meters = Meters(self.spool, settings)
        self.channels = Channels(home.spool, identity.name)
        self.keepers = Keepers(loop, tree, self.channels)
        self.heard, self.sweepers = LastHeard(), Sweepers(loop)
        self._gpus = GpuMonitor(loop, settings, self._on_sample, changed)
        self.isolation = GpuIsolation(loop, settings, self._gpus, tree, changed)
        holds = GpuStep(self._gpus, self.isolation, settings)
        docker = DockerStep(lambda: self._gpus.gpus)
        self._receipts = ReceiptFolder(home.agent_state / "hooks", self.spool)
        self.hooks = Hooks(loop, settings, identity, self._receipts, holds, changed)
        self._gpus.watch_for(GpuUsers(attempts, holds, self.hooks, docker))
        self._changed, self._grace = changed, settings.machine.kill_grace
        self._graces = {self._grace}  # each `kill_grace` that this agent has had
        settings.on_change(self._on_new_settings)
        self.offer = Offer(settings.config.container_runtime)
        steps = [
            LeaseStep(self.heard),
            AwayStep(home),
            PortStep(),
            holds,
            GroupStep(),
            ConditionsStep(serves_all=home.is_system),
            FolderStep(devices),
            BatchStep(self._gpus),
            ContainerStep(self.offer, home, settings),
            TemporaryStep(self.sweepers, serves_all=only_user is None),
            KeeperStep(self.keepers, tree),
            DeviceStep(self._gpus, self.isolation, Logins(loop, home, settings, changed)),
            MemoryStep(tree, isolation=settings.config.isolation),
            CpuStep(tree, self._gpus, settings),
            docker,
        ]
        self._lifetime = lifetime.arrange(home, only_user)
        self.launcher = Launcher(steps, self.spool, identity, settings)
        self.health = NodeHealth(loop, home, settings, devices, changed)

    @property
    def gpus(self) -> dict[str, GpuInfo]:
        return self._gpus.gpus

    def report(self) -> NodeReport:
        gpus, machine = self._gpus, self._settings.machine
        return replace(
            machine,
            gpus=list(gpus.gpus.values()),
            kill_grace=self._grace,
            driver=gpus.driver,
            gpu_problem=gpus.problem,
            probing=gpus.probing,
            problem=self.health.problem or self.hooks.setbacks.problem,
            bars=self.hooks.setbacks.bars,
            features=machine.features + self.offer.features,
            container_runtimes=tuple(self.offer.programs),
            enforcement=self.launcher.enforcement() + self._lifetime,
        )

    def tidy(self) -> None:
        self.keepers.dismiss_idle()
        self.spool.do_chores()
        self._receipts.tidy()
        if (grace := self._longest_grace()) != self._grace:
            self._grace = grace
            self._changed()
        in_use = self.keepers.cgroups | {self.isolation.cgroup_in_use}
        for attempt in self._attempts.values():
            in_use |= {attempt.claim.cgroup, attempt.claim.memory_cgroup}
        self._tree.remove_unused(in_use)

    def close(self) -> None:
        self.isolation.abandon_proof()
        self.keepers.close()
        self.tidy()
        self._tree.close()

    def _on_new_settings(self) -> None:
        self.offer.choose(self._settings.config.container_runtime)
        self._graces.add(self._settings.machine.kill_grace)
        self._grace = self._longest_grace()

    def _longest_grace(self) -> float:
        """Running jobs keep the one that they began with, and the broker plans by their end."""
        kept = self._graces.intersection(each.claim.grace for each in self._attempts.values())
        return max([self._settings.machine.kill_grace, *kept])

    def _on_sample(self, gpus: dict[str, GpuInfo]) -> None:
        self.isolation.on_sample()
        self.meters.on_gpus(self._attempts.values(), gpus)
