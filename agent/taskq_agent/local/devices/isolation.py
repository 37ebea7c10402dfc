"""Whether this node filters its jobs' GPUs: only once its own driver has been seen to comply."""

import logging
import math
import os
import time
from collections.abc import Collection, Iterator

from taskq_agent.gpus.inventory import from_zero
from taskq_agent.gpus.monitor import GpuMonitor
from taskq_agent.local import cgroups
from taskq_agent.local.devices.cases import Case, Outcome, Verdict, impossible
from taskq_agent.local.devices.prover import Prover
from taskq_agent.loop import Callback, Loop
from taskq_agent.settings import Settings
from taskq_protocol.host.config import AgentConfig
from taskq_protocol.messages.nodes import GpuInfo

log = logging.getLogger(__name__)

# A first cuInit can be very slow.
_DEADLINE_TIMEOUTS = 3
# A failure may pass, as when the fabric manager starts late.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 900.0
_AS_ROOT = "run the agent as root with cgroup v2, as `sudo taskq install agent` does"


class GpuIsolation:
    """`verdict` is None while that is open, and then no GPU job may start."""

    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        monitor: GpuMonitor,
        tree: cgroups.Cgroups,
        changed: Callback,
    ) -> None:
        self._loop, self._monitor, self._tree, self._changed = loop, monitor, tree, changed
        self._settings = settings
        self.verdict = _ruled_out(settings.config)
        self._wanted = self.verdict is None
        self._subject: object = None  # what the verdict is of
        self._prover: Prover | None = None
        self._last_cgroup: str | None = None
        self._retry_at, self._pause = math.inf, _FIRST_PAUSE_SECONDS
        self._waiting: list[Callback] = []

    @property
    def cgroup_in_use(self) -> str | None:
        return self._prover.cgroup if self._prover else None

    @property
    def proved(self) -> bool:
        return self.verdict is not None and self.verdict.outcome is Outcome.PROVED

    @property
    def renumbers(self) -> bool:
        return self.verdict is not None and self.verdict.renumbers

    def once_decided(self, uuids: Collection[str], then: Callback) -> None:
        """As `GpuMonitor.once_settled`, and not before a proof that is needed has ended."""

        def check() -> None:
            if self.verdict is None and self._prover:
                self._waiting.append(lambda: self.once_decided(uuids, then))
            else:
                then()

        self._monitor.once_settled(uuids, check)

    def on_sample(self) -> None:
        monitor, usable = self._monitor, self._usable()
        if not (self._wanted and usable):
            return
        subject = monitor.driver, {gpu.uuid: monitor.inventory.files([gpu.uuid]) for gpu in usable}
        if subject != self._subject:
            self._subject, self.verdict, self._pause = subject, None, _FIRST_PAUSE_SECONDS
            self._begin(usable)
        elif time.monotonic() >= self._retry_at and not self._is_stuck():
            self._begin(usable)

    def abandon_proof(self) -> None:
        if self._prover:
            self._prover.abandon()
            self._prover = None

    def without_files(self) -> str | None:
        """Why no filter could tell the GPUs apart, as under WSL2."""
        bare = (gpu for gpu in self._usable() if not self._monitor.inventory.files([gpu.uuid]))
        return next((f"GPU {gpu.label} has no file of its own in /dev" for gpu in bare), None)

    def _usable(self) -> list[GpuInfo]:
        gpus = self._monitor.gpus.values()
        return [gpu for gpu in gpus if gpu.state not in ("excluded", "unhealthy")]

    def _begin(self, gpus: list[GpuInfo]) -> None:
        self.abandon_proof()
        self._retry_at = math.inf
        try:
            if why := self.without_files():
                self._conclude(impossible(why))
            elif cgroup := self._tree.create():
                cases, self._last_cgroup = self._cases(gpus), cgroup
                seconds = self._settings.config.probe_timeout * _DEADLINE_TIMEOUTS
                self._prover = Prover(self._loop, cgroup, cases, seconds, self._on_verdict)
                self._changed()
            elif self._last_cgroup:
                raise OSError(0, "no cgroup can be made")
            else:
                self._on_verdict(impossible("cgroup v2 cannot be written", _AS_ROOT))
        except OSError as error:  # which says nothing of the driver, so nothing is decided
            log.warning("cannot try the GPU filter: %s", error.strerror)
            self._retry_at = 0.0
            self._conclude(self.verdict)

    def _cases(self, gpus: list[GpuInfo]) -> Iterator[Case]:
        """Each alone, which proves its files, and two together, which proves their order."""
        inventory, labels = self._monitor.inventory, {gpu.uuid: gpu.label for gpu in gpus}
        whole = inventory.in_order(gpu.uuid for gpu in gpus if gpu.mig is None)
        for uuids in [[uuid] for uuid in labels] + ([whole[-2:]] if len(whole) > 1 else []):
            yield Case(
                label=" and ".join(f"GPU {labels[uuid]}" for uuid in uuids),
                uuids=tuple(uuids),
                files=inventory.files(uuids),
                parent=inventory.parent(uuids[0]),
                comes_first=inventory.visible_devices(uuids) == from_zero(len(uuids)),
            )

    def _is_stuck(self) -> bool:
        """A call can block beyond SIGKILL. More proofs would only pile up behind it."""
        return bool(self._last_cgroup and cgroups.members(self._last_cgroup))

    def _on_verdict(self, verdict: Verdict) -> None:
        self._prover = None
        if verdict.outcome is not Outcome.PROVED:
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        if verdict.outcome is Outcome.REFUTED and verdict != self.verdict:
            log.error("jobs run without a GPU filter: %s", verdict.why)
        self._conclude(verdict)

    def _conclude(self, verdict: Verdict | None) -> None:
        self.verdict = verdict
        self._changed()
        while self._waiting:
            self._loop.later(0, self._waiting.pop(0))


def _ruled_out(config: AgentConfig) -> Verdict | None:
    if not config.isolation:
        return impossible("isolation is off")
    return impossible("the agent is not root", _AS_ROOT) if os.geteuid() else None
