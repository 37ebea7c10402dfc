"""Measuring the attempts that live long enough. Of a shorter one, the keeper's word is all."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from taskq_agent import inspection, processes
from taskq_agent.executor import Tell
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.cgroups.memory import in_use
from taskq_agent.local.claims import Claim
from taskq_agent.local.records import End
from taskq_agent.local.spool import Spool
from taskq_agent.processes import Status
from taskq_agent.settings import Settings
from taskq_protocol.messages.attempts import Measured
from taskq_protocol.messages.nodes import EMPTY_GPU_MIB, GpuInfo
from taskq_protocol.messages.usage import Consumption

N = TypeVar("N", int, float)

SURVEY_SECONDS = 2.0

# A survey reads all of /proc, so it is frequent only while some attempt is young.
_YOUNG_SECONDS = 60.0
_SLOW_SURVEY_SECONDS = 10.0
_TOO_SHORT_SECONDS = 1.0
# A sample tells nothing of a longer gap before it, in which the GPU may have been busy.
_LONGEST_GAP_SECONDS = 15.0


class _Meter:
    def __init__(self, claim: Claim, consumption: Consumption, since: float) -> None:
        self.consumption = consumption
        self.idle: dict[str, float] = {}
        self.straying: dict[str, float] = {}
        self._claim, self._sampled_at = claim, since

    def on_gpus(
        self, gpus: Mapping[str, GpuInfo], at_rest: Mapping[str, int], idle_below: float, now: float
    ) -> None:
        job, own = self._claim.job, self._claim.allocation.gpus
        step, self._sampled_at = max(0.0, now - self._sampled_at), now
        if step > _LONGEST_GAP_SECONDS:
            step, self.idle, self.straying = 0.0, {}, {}
        held = [gpus[uuid] for uuid in own if uuid in gpus]
        loads = {gpu.uuid: load for gpu in held if (load := _load(gpu, job)) is not None}
        idle = [uuid for uuid, load in loads.items() if load < idle_below]
        strayed = [uuid for uuid, gpu in gpus.items() if uuid not in own and gpu.is_used_by(job)]
        self.idle = _streaks(self.idle, idle, step)
        self.straying = _streaks(self.straying, strayed, step)
        memory = (self._gpu_memory(gpu, at_rest.get(gpu.uuid, 0)) for gpu in held)
        so_far = self.consumption
        self.consumption = replace(
            so_far,
            peak_gpu_mib=_highest(so_far.peak_gpu_mib, *memory),
            watched_seconds=so_far.watched_seconds + step * len(loads),
            busy_seconds=so_far.busy_seconds + step * sum(loads.values()) / 100,
        )

    def on_processes(self, family: list[Status]) -> None:
        cgroup = self._claim.memory_cgroup or self._claim.cgroup
        memory = in_use(Path(cgroup)) if cgroup else None
        use = inspection.total_use(each.process.pid for each in family)
        self.consumption = _raised(self.consumption, use.cpu_seconds, memory or use.memory)

    def _gpu_memory(self, gpu: GpuInfo, at_rest: int) -> int | None:
        """Where the driver gives no figure for a process, what a GPU has gained is its holder's."""
        job = self._claim.job
        alone = all(each.job == job for each in gpu.workers)
        if (own := gpu.memory_of(job)) or not alone or self._claim.allocation.gpu_mib:
            return own
        return None if gpu.memory_used_mib is None else max(0, gpu.compute_memory_mib - at_rest)


class Meters:
    """The figures are kept in the spool, so that a restart of the agent loses only its gap."""

    def __init__(self, spool: Spool, settings: Settings) -> None:
        self._spool, self._settings = spool, settings
        self._meters: dict[str, _Meter] = {}
        self._at_rest: dict[str, int] = {}  # the MiB in use when each GPU was last free
        self._surveyed_at = 0.0

    def recover(self, claim: Claim) -> None:
        self._meters[claim.key] = _Meter(claim, self._spool.figures(claim.key), time.monotonic())

    def on_gpus(self, attempts: Collection[LocalAttempt], gpus: Mapping[str, GpuInfo]) -> None:
        now = time.monotonic()
        held = {uuid for attempt in attempts for uuid in attempt.claim.allocation.gpus}
        for uuid, gpu in gpus.items():
            if gpu.state == "free" and uuid not in held:
                self._at_rest[uuid] = gpu.compute_memory_mib
        for attempt in attempts:
            if _age(attempt, now) >= _TOO_SHORT_SECONDS:
                idle_below = self._settings.config.idle_load_percent
                self._meter(attempt).on_gpus(gpus, self._at_rest, idle_below, now)

    def survey(self, attempts: Collection[LocalAttempt], tell: Tell) -> None:
        now = time.monotonic()
        due = [attempt for attempt in attempts if _age(attempt, now) >= _TOO_SHORT_SECONDS]
        settled = all(_age(attempt, now) > _YOUNG_SECONDS for attempt in due)
        if not due or (settled and now - self._surveyed_at < _SLOW_SURVEY_SECONDS):
            return
        self._surveyed_at = now
        table = processes.everything()
        children = processes.by_parent(table)
        for attempt in due:
            meter, key = self._meter(attempt), attempt.claim.key
            if attempt.orphans:
                meter.on_processes(
                    [each for each in table if each.process in attempt.orphans.members]
                )
            elif attempt.claim.keeper.alive:
                meter.on_processes(processes.take_descendants([attempt.claim.keeper.pid], children))
            self._spool.save_figures(key, meter.consumption)
            left = attempt.detached_until and max(0.0, attempt.detached_until - now)
            troubles = meter.idle, meter.straying, attempt.log_problem
            tell(Measured(key, meter.consumption, *troubles, detached=left))

    def close(self, key: str, end: End) -> Consumption | None:
        meter = self._meters.pop(key, None)
        total = _raised(meter.consumption if meter else Consumption(), end.cpu, end.memory)
        return None if total == Consumption() else total

    def _meter(self, attempt: LocalAttempt) -> _Meter:
        if attempt.claim.key not in self._meters:
            assert attempt.start is not None
            self._meters[attempt.claim.key] = _Meter(attempt.claim, Consumption(), attempt.start.at)
        return self._meters[attempt.claim.key]


def _age(attempt: LocalAttempt, now: float) -> float:
    return now - attempt.start.at if attempt.start else 0.0


def _load(gpu: GpuInfo, job: str) -> int | None:
    """The driver gives one load for a whole GPU. It is the job's, unless it is surely others'."""
    if gpu.utilization is None:
        return None
    users = {each.job for each in gpu.workers}
    others = not users & {job, None} if users else _has_only_a_desktop(gpu)
    return 0 if others else min(gpu.utilization, 100)


def _has_only_a_desktop(gpu: GpuInfo) -> bool:
    """From where a desktop's processes can be seen, a job's would be too."""
    seen = any(each.graphics and each.user and each.memory_mib for each in gpu.processes)
    return seen and gpu.compute_memory_mib < EMPTY_GPU_MIB


def _streaks(before: dict[str, float], going_on: list[str], step: float) -> dict[str, float]:
    return {uuid: before[uuid] + step if uuid in before else 0.0 for uuid in going_on}


def _raised(figures: Consumption, cpu_seconds: float | None, memory: int | None) -> Consumption:
    return replace(
        figures,
        cpu_seconds=_highest(figures.cpu_seconds, cpu_seconds),
        peak_memory=_highest(figures.peak_memory, memory),
    )


def _highest(*figures: N | None) -> N | None:
    return max((each for each in figures if each is not None), default=None)
