"""Judging from each sample which GPUs are free of outsiders.

Which job holds a GPU is the broker's business, so one with only its job on it is `free` here.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Collection
from typing import Protocol

from msgspec.structs import replace

from taskq_agent import directory, inspection, processes
from taskq_agent.gpus.bystanders import Programs, Role
from taskq_agent.gpus.inventory import EXCLUDED, Inventory
from taskq_agent.gpus.locks import lock_holder
from taskq_agent.gpus.probe import Probe
from taskq_agent.gpus.readings import ProcessReading, Reading, Sample, Xid
from taskq_agent.gpus.unexplained import unexplained_use
from taskq_agent.loop import Callback, Loop
from taskq_agent.settings import Settings
from taskq_protocol.messages.nodes import GpuInfo, GpuProcess
from taskq_protocol.values.job_variables import VISIBLE_DEVICES
from taskq_protocol.values.units import MIB, format_duration

log = logging.getLogger(__name__)

# For this long after a job, a pid that is gone and a load that lingers are taken to be its own.
_AFTERMATH_SECONDS = 5.0
_AFTERMATH_PERIOD_SECONDS = 0.25


class LocalJobs(Protocol):
    def jobs_holding(self, uuid: str) -> list[str]: ...
    def job_of(self, pid: int) -> str | None: ...
    def has_hook_running(self, uuid: str) -> bool: ...
    def left_on(self, uuid: str) -> str | None: ...


class GpuMonitor:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        sampled: Callable[[dict[str, GpuInfo]], None],
        changed: Callback,
    ) -> None:
        self.gpus: dict[str, GpuInfo] = {}
        self.driver: str | None = None
        self.problem: str | None = None
        self.probing = True
        self.inventory = Inventory(settings.config.exclude_gpus, os.environ.get(VISIBLE_DEVICES))
        self.probe = Probe(loop, lambda: settings.config.probe_timeout, self._on_sample)
        self._loop, self._settings = loop, settings
        self._sampled, self._changed = sampled, changed
        self._programs = Programs()
        self._last_job: dict[str, tuple[str, float]] = {}
        self._xids: dict[int, Xid] = {}
        self._outsiders: dict[str, str] = {}
        self._cooldowns: dict[str, tuple[str, float]] = {}
        settings.on_change(self._on_new_settings)

    def watch_for(self, jobs: LocalJobs) -> None:
        """Before the loop's next turn, which takes the first sample."""
        self._jobs = jobs

    def note_release(self, uuid: str, job: str) -> None:
        self._last_job[uuid] = job, time.monotonic()
        self.probe.hurry(_AFTERMATH_PERIOD_SECONDS)

    def once_settled(self, uuids: Collection[str], then: Callback) -> None:
        """Calls `then` after a fresh sample in which none of these shows a job that has ended.

        A job that was handed back for so short a wait would lose its turn and its reservation.
        """

        def check() -> None:
            if any(gpu.state == "settling" and gpu.uuid in uuids for gpu in self.gpus.values()):
                self._loop.later(_AFTERMATH_PERIOD_SECONDS, lambda: self.probe.refresh(check))
            else:
                then()

        self.probe.refresh(check)

    def _on_new_settings(self) -> None:
        """A GPU that is now excluded is so in the next report, however long the driver takes."""
        config = self._settings.config
        self.inventory.excluded = config.exclude_gpus
        self.gpus = self.gpus | {
            uuid: replace(gpu, state="excluded", message=EXCLUDED)
            for uuid, gpu in self.gpus.items()
            if gpu.index in config.exclude_gpus
        }
        self.probe.hurry(0)

    def _on_sample(self, sample: Sample) -> None:
        before = self.gpus, self.driver, self.problem, self.probing
        self._xids |= {gpu.index: gpu.xid for gpu in sample.gpus if gpu.xid}
        try:
            gpus = [self._judge(reading) for reading in self.inventory.devices(sample)]
        except OSError as error:
            sample = Sample(problem=f"cannot tell who uses the GPUs: {error.strerror}")
            gpus = [self._judge(reading) for reading in self.inventory.devices(sample)]
        self.inventory.note_mps([gpu.uuid for gpu in gpus if _has_common_mps_server(gpu)])
        self._log_health(gpus, sample.problem)
        self.gpus = {gpu.uuid: gpu for gpu in gpus}
        self.driver, self.problem, self.probing = sample.driver, sample.problem, False
        self._sampled(self.gpus)
        if any(gpu.state == "settling" for gpu in gpus):
            self.probe.hurry(_AFTERMATH_PERIOD_SECONDS)
        if before != (self.gpus, self.driver, self.problem, self.probing):
            self._changed()

    def _judge(self, reading: Reading) -> GpuInfo:
        uuid = str(reading.uuid)
        holders, recent = self._jobs.jobs_holding(uuid), self._recent_job(uuid)
        roles = self._programs.roles(reading)
        ram_mib = self._settings.machine.memory // MIB  # which a GPU without its own shares
        gpu = GpuInfo(
            index=reading.index,
            uuid=uuid,
            mig=reading.mig,
            model=reading.model,
            island=reading.island,
            numa=reading.numa,
            exclusive=reading.exclusive,
            unified=reading.unified,
            state="free",
            memory_total_mib=ram_mib if reading.unified else reading.memory_total_mib,
            memory_used_mib=reading.memory_used_mib,
            utilization=reading.utilization,
            temperature=reading.temperature,
            power_watts=reading.power_watts,
            processes=[
                self._identify(each, roles[each.pid], holders, recent) for each in reading.processes
            ],
        )
        if why := self.inventory.exclusion(reading):
            gpu.state, gpu.message = "excluded", why
        elif why := reading.error or reading.fault or self._recent_xid(reading.index):
            gpu.state, gpu.message = "unhealthy", f"unhealthy: {why}"
        elif not reading.lists_compute and reading.memory_used_mib is None:
            gpu.state, gpu.message = (
                "unhealthy",
                "unhealthy: the driver does not tell if it is used",
            )
        elif why := self._jobs.left_on(uuid) or self._outside_use(gpu, holders, recent):
            gpu.state, gpu.message = "foreign", why
        elif not holders and (why := self._leftover_use(gpu, reading, roles)):
            gpu.state = "settling" if recent else "foreign"
            gpu.message = f"being freed by job {recent}" if recent else why
        return gpu

    def _identify(
        self, reading: ProcessReading, role: Role, holders: list[str], recent: str | None
    ) -> GpuProcess:
        """A pid that we cannot see has just exited, or is from outside the agent's container."""
        uid, job = inspection.real_uid(reading.pid), self._jobs.job_of(reading.pid)
        status = processes.read_status(reading.pid)
        presumed = (holders[0] if len(holders) == 1 else None) or recent
        if job is None and role is Role.MPS_WORK and (holders or recent):
            uid, job = None, presumed  # its clients are as unseen as such a pid
        elif job is None and role is Role.WORK and (status is None or status.dead):
            job = presumed
        return GpuProcess(
            pid=reading.pid,
            user=None if uid is None else directory.shown_name(uid),
            memory_mib=reading.memory_mib,
            job=job,
            graphics=role in (Role.DESKTOP, Role.APPLICATION) and job not in holders,
            mps_server=role is Role.MPS_SERVER,
        )

    def _outside_use(self, gpu: GpuInfo, holders: list[str], recent: str | None) -> str | None:
        now = time.monotonic()
        if locked_for := not holders and lock_holder(gpu.uuid):
            return f"used by {locked_for} through another taskq server"
        workers = gpu.workers
        # Where jobs share a GPU, a pid that we cannot see is one of theirs, though not known whose.
        strangers = [each for each in workers if each.job is None and (each.user or not holders)]
        if outsiders := {each.user or "someone" for each in strangers}:
            who = " and ".join(sorted(outsiders))
            # A hook may have a daemon test the GPU, and a cooldown would then bar its own job.
            if not self._jobs.has_hook_running(gpu.uuid):
                self._outsiders[gpu.uuid] = who
            return f"used by {who} outside taskq"
        if strays := [each.job for each in workers if each.job not in (None, recent, *holders)]:
            return f"used by job {strays[0]}, which does not hold it"
        if left := self._outsiders.pop(gpu.uuid, None):
            self._cooldowns[gpu.uuid] = left, now
        who, left_at = self._cooldowns.get(gpu.uuid, ("", -math.inf))
        if now - left_at < (cooldown := self._settings.config.foreign_cooldown):
            return f"kept {format_duration(cooldown)} for {who}, who just used it outside taskq"
        return None

    def _leftover_use(self, gpu: GpuInfo, reading: Reading, roles: dict[int, Role]) -> str | None:
        """Use that no outsider's process explains, on a GPU that no job holds."""
        if gpu.workers:
            return "used by a job that has ended"
        return unexplained_use(reading, roles, self._settings.config)

    def _recent_xid(self, index: int) -> str | None:
        """No event tells of a reset, so a GPU returns once it has been quiet for long."""
        xid = self._xids.get(index)
        if xid is None or time.monotonic() - xid.at > self._settings.config.xid_cooldown:
            return None
        return f"Xid {xid.number}, {xid.meaning}; it needs a reset"

    def _recent_job(self, uuid: str) -> str | None:
        job, ended = self._last_job.get(uuid, (None, 0.0))
        return job if time.monotonic() - ended < _AFTERMATH_SECONDS else None

    def _log_health(self, gpus: list[GpuInfo], problem: str | None) -> None:
        if problem != self.problem:
            log.warning("%s", problem or "the NVIDIA driver works again")
        elif not problem:
            for gpu in gpus:
                was_ill = gpu.uuid in self.gpus and self.gpus[gpu.uuid].state == "unhealthy"
                if was_ill != (gpu.state == "unhealthy"):
                    log.warning("GPU %s is %s", gpu.label, "well again" if was_ill else gpu.message)


def _has_common_mps_server(gpu: GpuInfo) -> bool:
    """Other jobs do not reach one that a job started for itself, or one in another namespace."""
    return any(each.mps_server and each.user and not each.job for each in gpu.processes)
