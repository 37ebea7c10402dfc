"""Holding a job to its memory, and near its GPUs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from taskq_agent.local import oom_kills
from taskq_agent.local.programs import LaunchFailure

_MOST_OOM_SCORE = 1000


class Confinement:
    def __init__(self, cgroups: list[str]) -> None:
        """Enters `cgroups`, while the keeper still has the agent's rights."""
        self._refusal: LaunchFailure | None = None
        cpus = os.sched_getaffinity(0)
        for cgroup in cgroups:
            try:
                with open(f"{cgroup}/cgroup.procs", "w") as members:
                    members.write("0")
            except OSError as error:
                self._refusal = _cannot_enter(cgroup, error)
        with suppress(OSError):  # a move to another cpuset resets it
            os.sched_setaffinity(0, cpus)
        self._score_file: int | None = None
        with suppress(OSError):
            self._score_file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._score = int(os.read(self._score_file, 16))

    def check(self) -> None:
        """No job starts outside its cgroups, where nothing would hold it."""
        if self._refusal:
            raise self._refusal

    @contextmanager
    def passed_on(self, claim: dict[str, Any]) -> Iterator[list[Callable[[], object]]]:
        """Around the command's start. Gives what the child must do before it becomes that."""
        steps = _near_its_gpus(claim)
        entrance = None
        if cgroup := _limit_of(claim):
            try:
                entrance = os.open(f"{cgroup}/cgroup.procs", os.O_WRONLY)
            except OSError as error:
                raise _cannot_enter(cgroup, error) from None
            steps.append(partial(os.write, entrance, b"0"))
        # It is inherited, and to set it in the child would cost every job a full fork.
        if bias := claim.get("oom_bias"):
            self._set_score(lambda own: min(max(own, 0) + bias, _MOST_OOM_SCORE))
        try:
            yield steps
        finally:
            if bias:
                self._set_score(lambda own: own)
            if entrance is not None:
                os.close(entrance)

    def _set_score(self, from_own: Callable[[int], int]) -> None:
        if self._score_file is not None:
            with suppress(OSError):
                os.write(self._score_file, b"%d" % from_own(self._score))


def is_out_of_memory(claim: dict[str, Any]) -> bool:
    """The kernel kills only one process, for which the rest may wait for ever."""
    cgroup = _limit_of(claim)
    return cgroup is not None and oom_kills.outgrew_limit(cgroup)


def _limit_of(claim: dict[str, Any]) -> str | None:
    return claim.get("memory_cgroup") if claim["allocation"].get("mem") else None


def _near_its_gpus(claim: dict[str, Any]) -> list[Callable[[], object]]:
    if not (near := claim.get("near_cpus")):
        return []
    own = os.sched_getaffinity(0)
    if not (near := own.intersection(near)):
        return []
    masks = [near] if claim.get("stays_near") else [near, own]
    return [partial(os.sched_setaffinity, 0, mask) for mask in masks]


def _cannot_enter(cgroup: str, error: OSError) -> LaunchFailure:
    cause = "stale" if isinstance(error, FileNotFoundError) else "unfit"
    return LaunchFailure.of(error, f"cannot enter the cgroup {cgroup}", cause)
