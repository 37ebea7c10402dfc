"""What a keeper does for a batch job, beyond what it does for any."""

import math
import os
import signal
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from taskq_agent import processes
from taskq_agent.local.batch.doors import open_doors
from taskq_agent.local.batch.hosts import hosts_of
from taskq_agent.local.batch.job import BatchJob
from taskq_agent.local.batch.login_shells import LAUNCHERS, restoring_the_path
from taskq_agent.local.batch.script_copy import with_copy
from taskq_agent.local.batch.signalling import Dismissal, SlurmWarning
from taskq_agent.local.batch.steward import Steward
from taskq_agent.local.batch.tasks import Site
from taskq_agent.local.forks import Adjustments, fork_with_line
from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.keeping import setup
from taskq_agent.local.programs import LaunchFailure
from taskq_agent.local.signals.family import Scan, family_of
from taskq_agent.local.signals.forewarning import Forewarning
from taskq_agent.local.visits.interior import Interior
from taskq_agent.processes import NO_PROCESS, STEP_NAME, STEWARD_NAME, Status
from taskq_protocol.host.spawning import own_command
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.batch_facts import BatchFacts
from taskq_protocol.slurm.launcher_folder import ENTRY, first_on, make_launchers
from taskq_protocol.values.job_variables import STANDARD_PATH

_SRUN = "srun"


class BatchAttempt:
    def __init__(self, claim: dict[str, Any]) -> None:
        """Before the keeper becomes the user: msgspec imports as it first meets a type."""
        self._claim = claim
        self._job = BatchJob(
            msgspec.convert(claim["execution"]["batch"], Batch),
            msgspec.convert(claim["facts"], BatchFacts),
            claim["rank"],
            claim["key"],
            claim["user"],
            claim["grace"],
            tuple(claim["gpu_indices"]),
        )
        self.runs_script = self._job.has_script and not self._job.rank
        self._doors: list[socket.socket] = []
        self._launchers: str | None = None
        self._line: JsonLine | None = None
        self._steward = self._script = NO_PROCESS
        self._is_ending = False

    def prepare(
        self, environment: dict[str, str], folder: str | None, touch: Callable[[str, str], None]
    ) -> dict[str, str]:
        """As the user, with the job's private `folder`. Returns the variables that change."""
        claim, job = self._claim, self._job
        if folder is None:
            raise LaunchFailure(f"no folder can be made for its script on {claim['node']}", "unfit")
        try:
            # On every node, since what it names decides how GPUs are named there.
            start = len(setup.words_of(claim["execution"].get("setup")))
            command, in_image = claim["command"][start:], bool(claim.get("container"))
            batch, before = job.batch, command[: -1 - job.batch.arguments]
            if restoring := batch.script and restoring_the_path(batch.script, before):
                batch = msgspec.structs.replace(batch, script=restoring)
            claim["command"][start:] = with_copy(
                command, batch, folder, claim["cwd"], in_image=in_image
            )
            if not in_image:  # an image has no taskq
                self._launchers = make_launchers(folder, own_command(ENTRY))
        except OSError as error:
            raise LaunchFailure.of(error, f"cannot write its script in {folder}", "unfit") from None
        try:
            self._doors = open_doors(job)
        except OSError as error:
            raise LaunchFailure.of(error, "cannot listen for its steps", "stale") from None
        if job.rank:
            return {}
        touch("the name service", "unfit")
        self._job = job._replace(hosts=hosts_of(job.facts.nodes))
        variables = self._job.script_variables()
        if self._launchers:
            variables["PATH"] = first_on(environment.get("PATH", STANDARD_PATH), self._launchers)
            variables |= {LAUNCHERS: self._launchers} if restoring else {}
        return variables

    def start_steward(self, interior: Interior, errors: int, adjustments: Adjustments) -> int:
        site = Site(self._job, interior, self._launchers, self._claim.get("gpu_numbers"))
        try:
            pid, self._line = fork_with_line(
                STEWARD_NAME,
                [*adjustments, partial(os.dup2, errors, 2)],
                [door.fileno() for door in self._doors],
                lambda keeper: Steward(site, keeper, self._doors).run(),
            )
        except OSError as error:
            raise LaunchFailure.of(error, "cannot start a process", "shortage") from None
        self._steward = processes.child(pid)
        self._close_doors()
        return pid

    def on_script(self, pid: int) -> None:
        self._script = processes.child(pid)

    def end_steps(self, cause: str | None = None) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._tell(ending=cause)

    def dismissal(self, cause: str | None, scan: Scan) -> Dismissal:
        """Each step's foreman signals its own tasks, so that a step ends alike on every node."""
        tasks = family_of(self._programs(scan, with_tasks=True))
        self.end_steps(cause)
        dismissal = Dismissal(lambda: self._programs(scan, with_tasks=False, with_srun=True))
        dismissal.advance(math.inf)
        dismissal.heeded = any(each.handles(signal.SIGTERM) for each in tasks)
        return dismissal

    def signal(self, number: int, to: str, step: int | None = None) -> None:
        """`to` is steps, batch or all. The first node passes it on to the others."""
        if self._job.rank:
            return
        if to != "batch":
            self._tell(signal=number, step=step)
        if to == "batch":
            self._script.signal(number)
        elif to == "all":  # srun would give its tasks a second one
            own = (each for each in processes.everything() if each.group == self._script.pid)
            for each in own if self._script.alive else ():
                if processes.name_of(each.process.pid) != _SRUN:
                    each.process.signal(number)

    def warning(self, text: str, scan: Scan) -> Forewarning | SlurmWarning:
        if (to := self._job.batch.signal_to) is None:
            return Forewarning(text, lambda: self._programs(scan, with_tasks=True))
        return SlurmWarning(text, partial(self.signal, to="batch" if to == "shell" else "steps"))

    def close(self) -> None:
        self._close_doors()
        if self._line:  # the script may have failed to start
            self._line.close()
            self._steward.signal(signal.SIGKILL)

    def _programs(self, scan: Scan, *, with_tasks: bool, with_srun: bool = False) -> list[Status]:
        """The user's own processes."""
        table = list(scan())
        ours = {each.process for each in processes.descendants([self._steward.pid], table)}
        left_out = {STEP_NAME} if with_srun else {STEP_NAME, _SRUN}
        return [
            each
            for each in table
            if each.process != self._steward
            and (with_tasks or each.process not in ours)
            and processes.name_of(each.process.pid) not in left_out
        ]

    def _tell(self, **fields: Any) -> None:
        if self._line:
            self._line.tell(**fields)

    def _close_doors(self) -> None:
        while self._doors:
            self._doors.pop().close()
