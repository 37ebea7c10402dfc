"""The kinds of worker that a cluster can start, and the job that starts each."""

import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from distributed import Security

from taskq.dask.briefing import VARIABLE, Briefing, workers_part
from taskq.submit.drafts import Draft
from taskq.submit.environment import given_variables
from taskq.submit.options import SubmitOptions, refuse_unknown
from taskq.submit.submission import build_submission
from taskq.values import blaming, whole_number
from taskq_protocol.errors import InvalidInput
from taskq_protocol.host.home import host_name
from taskq_protocol.wire import codec

Resources = Mapping[str, float]

_NOT_ONE_PROCESS = ("array", "file", "sweep", "nodes")


class WorkerSpec(SubmitOptions, total=False):
    """One kind of worker: the options of its job, and these."""

    resources: Resources  # Dask's, such as {"GPU": 1}
    max_jobs: int  # by default, no limit
    threads: int  # by default, `cpus`
    python: str | os.PathLike[str]  # by default, this interpreter
    worker_options: Mapping[str, Any]  # for distributed.Nanny


@dataclass(frozen=True, eq=False, kw_only=True)
class Kind:
    """A WorkerSpec that has been checked."""

    name: str
    resources: Resources
    threads: int
    max_jobs: float
    has_gpus: bool
    may_leave: bool  # it names another machine, or a relay
    python: str
    job_options: SubmitOptions
    worker_options: dict[str, Any]

    def suits(self, needs: Resources) -> bool:
        return all(self.resources.get(name, 0) >= amount for name, amount in needs.items())

    def slots(self, needs: Resources) -> int:
        """How many tasks with these needs one worker runs at once."""
        fits = (self.resources.get(name, 0) / amount for name, amount in needs.items() if amount)
        return int(min([self.threads, *fits]))

    @property
    def cost(self) -> tuple[bool, int]:
        """A task should not start a worker that has more than it needs."""
        return self.has_gpus, len(self.resources)

    def draft(self, worker: str, scheduler: str, security: Security) -> Draft:
        briefing = Briefing(scheduler, workers_part(security), self.worker_options)
        options = self.job_options.copy()
        options["env"] = given_variables(options.get("env") or {}) | {VARIABLE: briefing.encode()}
        return Draft([self.python, "-m", "taskq.dask.worker", worker], **options)


def read_specs(specs: Mapping[str, WorkerSpec], python: str = sys.executable) -> dict[str, Kind]:
    if not isinstance(specs, Mapping) or not specs:
        raise InvalidInput("specs must name a kind of worker", 'write {"gpu": {"gpus": 1}}')
    kinds = {}
    for name, spec in specs.items():
        with blaming(f"spec {name!r}"):
            kinds[name] = _read_spec(name, spec, python)
    return kinds


def _read_spec(name: str, spec: WorkerSpec, python: str) -> Kind:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InvalidInput("a name is a word of letters, digits, dots and dashes")
    if not isinstance(spec, Mapping):
        raise InvalidInput(f"it must be a mapping of options, not {spec!r}")
    options: dict[str, Any] = {key: value for key, value in spec.items() if value is not None}
    for key in _NOT_ONE_PROCESS:
        if key in options:
            raise InvalidInput(f"a worker is one process, so {key} has no meaning", "use scale()")
    refuse_unknown(options, WorkerSpec.__annotations__)
    own = {key: options.pop(key) for key in _OWN_KEYS if key in options}
    job = build_submission(["python"], cast(SubmitOptions, options)).spec
    may_leave = bool(set(job.on) - {"local", host_name()})
    if not may_leave:  # spares the note about GPUs; a relay has its own default
        options.setdefault("gpus", None if job.gpus else 0)

    resources = _resources(own.get("resources", {}))
    threads = whole_number("threads", own.get("threads", max(job.cpus, 1)), least=1)
    memory = {"memory_limit": job.mem} if job.mem else {}
    quiet = {} if job.notify_on else {"notify": "none"}  # workers come and go all day
    return Kind(
        name=name,
        resources=resources,
        threads=threads,
        max_jobs=whole_number("max_jobs", own["max_jobs"]) if "max_jobs" in own else math.inf,
        has_gpus=bool(job.gpus),
        may_leave=may_leave,
        python=os.fspath(own.get("python", python)),
        job_options=cast(SubmitOptions, {"name": f"dask-{name}"} | quiet | options),
        worker_options=memory
        | _worker_options(own.get("worker_options", {}))
        | {"nthreads": threads, "resources": resources},
    )


_OWN_KEYS = WorkerSpec.__optional_keys__ - SubmitOptions.__optional_keys__


def _resources(given: object) -> dict[str, float]:
    if isinstance(given, Mapping) and all(
        isinstance(name, str) and isinstance(amount, int | float) and 0 <= amount < math.inf
        for name, amount in given.items()
    ):
        return dict(given)
    raise InvalidInput(f"resources takes names and amounts, not {given!r}", 'write {"GPU": 1}')


def _worker_options(given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        options = codec.unpack(codec.pack(dict(given)), dict[str, Any])
    except (TypeError, ValueError, codec.Malformed):
        raise InvalidInput("worker_options takes a mapping of plain values") from None
    if taken := sorted(options.keys() & {"name", "security", "nthreads", "resources"}):
        raise InvalidInput(
            f"worker_options cannot set {taken[0]}", "the spec has `threads` and `resources`"
        )
    return options
