"""A job as Slurm has it: one job or task, or all the tasks of an array that wait alike."""

import math
import os
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta

from taskq import JobInfo
from taskq_cli.slurm import wording
from taskq_cli.slurm.accounts import Account, account
from taskq_cli.slurm.states import reason_of, state_of
from taskq_protocol.messages.reasons import WaitReason
from taskq_protocol.messages.specs import DEFAULT_PRIORITY
from taskq_protocol.messages.surveys import JobPaths
from taskq_protocol.slurm import file_names, hostlists
from taskq_protocol.values.placeholders import fill_in

_USUAL_PRIORITY = 10_000
_NOT_YET_ELIGIBLE = (WaitReason.HELD, WaitReason.DEPENDENCY)
_SLURMS_KINDS = {"afterstart": "after", "needs": "after"}


@dataclass(slots=True)
class Record:
    job: JobInfo
    partition: str
    now: float  # by the broker's clock
    tasks: list[int]  # if it is folded; `job` is then the first of them
    limit: int | None = None  # on the running tasks of its array
    throttled: bool = False
    paths: JobPaths | None = None

    # Who it is

    @property
    def array_number(self) -> int:
        return int(self.job.array_id or self.job.id)

    @property
    def number(self) -> int:
        """Tasks that are folded have their array's."""
        return self.array_number if self.tasks else self.job.task_number or self.array_number

    @property
    def task_text(self) -> str | None:
        if self.tasks:
            return wording.task_list(self.tasks) + (f"%{self.limit}" if self.limit else "")
        return None if self.job.array_index is None else str(self.job.array_index)

    @property
    def id(self) -> str:
        return f"{self.array_number}_[{self.task_text}]" if self.tasks else self.job.id

    @property
    def order(self) -> tuple[int, int]:
        return self.array_number, self.job.array_index or 0

    @property
    def account(self) -> Account:
        return account(self.job.user, self.job.execution.get("group"))

    def option(self, name: str) -> str | None:
        """One of sbatch's, as it was written. Without an account, a job has its project's name."""
        written = self.job.batch.options.get(name) if self.job.batch else None
        return written or self.job.project if name == "account" else written

    @property
    def qos(self) -> str:
        return self.option("qos") or "normal"

    @property
    def has_a_script(self) -> bool:
        """Unlike the job of a salloc or srun."""
        return self.job.batch.made_by == "sbatch" if self.job.batch else not self.job.interactive

    @property
    def may_be_requeued(self) -> bool:
        return self.job.batch.requeueable if self.job.batch else self.job.requeue

    @property
    def sharing(self) -> str:
        return "NO" if self.option("exclusive") else "OK"

    # How it stands

    @property
    def state(self) -> str:
        return state_of(self.job)

    @property
    def reason(self) -> str:
        is_throttled = self.throttled and self.job.reason == WaitReason.LIMIT
        return "JobArrayTaskLimit" if is_throttled else reason_of(self.job)

    @property
    def dependency(self) -> str | None:
        unmet = self.job.dependencies
        texts = dict.fromkeys(
            it.kind if it.kind == "singleton" else f"{_SLURMS_KINDS.get(it.kind, it.kind)}:{it.id}"
            for it in unmet
        )
        between = "?" if any(each.alternative for each in unmet) else ","
        return between.join(f"{text}(unfulfilled)" for text in texts) or None

    @property
    def nice(self) -> int:
        return self.job.priority - DEFAULT_PRIORITY

    @property
    def priority(self) -> int:
        """In Slurm the larger runs first, and 0 is held."""
        return 0 if self.job.reason == WaitReason.HELD else max(1, _USUAL_PRIORITY - self.nice)

    @property
    def restarts(self) -> int:
        attempts = self.job.attempts or []
        awaits_another = self.job.state == "pending" and attempts and attempts[-1].ended_at
        return (self.job.attempt or 1) - 1 + bool(awaits_another)

    # When

    @property
    def eligible_at(self) -> datetime | None:
        job = self.job
        if job.state == "pending" and (job.reason in _NOT_YET_ELIGIBLE or self.throttled):
            return None
        return job.begin_at if job.state == "pending" and job.begin_at else job.submitted_at

    @property
    def started_at(self) -> datetime | None:
        """Of this run: a job that was requeued has yet to start."""
        return None if self.job.state == "pending" else self.job.started_at

    @property
    def start(self) -> datetime | None:
        """When it started, or is expected to."""
        if self.job.state == "pending":
            return self.job.expected_start or self.job.begin_at
        return self.job.started_at or self.job.ended_at

    @property
    def end(self) -> datetime | None:
        """When it ended, or its time limit would end it."""
        if self.job.ended or self.start is None or self.time_limit is None:
            return self.job.ended_at
        try:
            return self.start + timedelta(seconds=self.time_limit)
        except OverflowError:
            return None

    @property
    def elapsed(self) -> int:
        return self._between(self.started_at, self.job.ended_at) if self.started_at else 0

    @property
    def waited(self) -> int:
        return self._between(self.job.submitted_at, self.started_at or self.job.ended_at)

    def _between(self, start: datetime, end: datetime | None) -> int:
        return max(0, int(end.timestamp() if end else self.now) - int(start.timestamp()))

    @property
    def time_limit(self) -> int | None:
        seconds = self.job.time_limit_seconds
        return None if seconds is None else math.ceil(seconds)

    @property
    def time_left(self) -> int | None:
        return None if self.time_limit is None else max(0, self.time_limit - self.elapsed)

    # What it has

    @property
    def nodes(self) -> list[str]:
        job = self.job
        if job.state == "pending" or not job.node:
            return []
        if job.attempts and job.attempt:
            return [each.node for each in job.attempts[job.attempt - 1].placements]
        return [job.node]

    @property
    def node_list(self) -> str:
        return hostlists.compress(self.nodes)

    @property
    def task_count(self) -> int:
        return sum(self.job.batch.tasks) if self.job.batch else self.job.nodes

    @property
    def cpus(self) -> int:
        return max(1, self.job.cpus) * self.job.nodes

    @property
    def cpus_per_task(self) -> int:
        job, written = self.job, self.option("cpus-per-task") or ""
        if job.batch and not job.private:
            return int(written) if written.isdecimal() else 1
        return max(1, job.cpus // (max(job.batch.tasks) if job.batch else 1))

    @property
    def least_cpus(self) -> int:
        """On a node."""
        written = self.option("ntasks-per-node") or ""
        return self.cpus_per_task * (int(written) if written.isdecimal() else 1)

    @property
    def least_memory(self) -> int:
        """In MiB, for a CPU if it was asked for so, and otherwise for a node."""
        return (self.job.mem_mib or 0) // (max(1, self.job.cpus) if self.memory_is_by_cpu else 1)

    @property
    def memory_is_by_cpu(self) -> bool:
        return bool(self.option("mem-per-cpu"))

    @property
    def gpus_a_node(self) -> int:
        return math.ceil(self.job.gpus)

    @property
    def gres(self) -> str | None:
        model = "".join(f"{each}:" for each in self.job.gpu_models[:1])
        return f"gres:gpu:{model}{self.gpus_a_node}" if self.gpus_a_node else None

    def resources(self, unit: str | None = None, nodes: int | None = None) -> dict[str, object]:
        nodes = nodes or self.job.nodes
        cpus = max(1, self.job.cpus) * nodes
        memory = wording.size((self.job.mem_mib or 0) * nodes, unit)
        counts = {"node": nodes, "billing": cpus, "gres/gpu": self.gpus_a_node * nodes}
        return {"cpu": cpus, "mem": memory, **counts}

    # Its files. Nothing is known of another user's.

    @property
    def command(self) -> str | None:
        if self.paths is None or self.paths.script_is_inline:
            return None
        words, at = self.job.command, self.paths.script_at
        if at is None or not 0 <= at < len(words):
            return shlex.join(words)
        return " ".join([self._in_its_folder(words[at]), *words[at + 1 :]])

    @property
    def stdin(self) -> str | None:
        return self._file(self.paths.input or os.devnull) if self.paths else None

    @property
    def stdout(self) -> str | None:
        job, paths = self.job, self.paths
        if paths is None or (job.log_path and job.state != "pending"):
            return job.log_path
        if paths.own_output:
            own = fill_in(paths.own_output, {**(job.params or {}), "id": job.id, "name": job.name})
            return self._in_its_folder(own)
        if not job.batch or job.batch.made_by != "sbatch":
            return job.log_path
        return self._file(paths.output or file_names.default_output(in_array=bool(job.array_id)))

    @property
    def stderr(self) -> str | None:
        if self.paths and self.paths.error and not self.paths.own_output:
            return self._file(self.paths.error)
        return self.stdout

    def _file(self, pattern: str) -> str:
        job = self.job
        names = file_names.Names(
            job=self.number,
            name=job.name,
            user=job.user,
            node=next(iter(self.nodes), "%N"),
            array=self.array_number,
            array_task=None if self.tasks else job.array_index,
        )
        return self._in_its_folder(file_names.expand(pattern, names) if job.batch else pattern)

    def _in_its_folder(self, path: str) -> str:
        return os.path.join(self.job.cwd, path.removeprefix("./"))
