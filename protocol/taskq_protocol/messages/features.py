"""What a peer must know to take a job. It would drop a field that it does not know, silently.

A feature is the name of a field, so a new field needs no entry here, unless it is dispensable.
"""

from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec import Struct

from taskq_protocol.messages.requests import Cancel, Recall, Retry, Submit, Update
from taskq_protocol.messages.specs import ArraySpec, Execution, JobSpec, Variation
from taskq_protocol.messages.streams import PURPOSES, Purpose
from taskq_protocol.values import images

Checked = Submit | Cancel | Retry | Update | Recall

# Every release knows these, and so declares none of them.
_BASIC = {
    name
    for names in (
        "spec environment array dependencies hold wait_for_node ids force states",
        "command name cwd snapshot umask env output gpus gpu_fraction gpu_mem min_gpu_mem",
        "gpu_models exclude_gpus cpus mem resources nodes preemptible on options stated",
        "time_limit grace priority terminal_host retries",
        "indices variations limit sweep shell_text",
    )
    for name in names.split()
}
# A job can do without these. Every job has `conditions`, so it would shut out all older nodes.
_DISPENSABLE = {
    "conditions",
    "typed_text",
    "snapshot_commit",
    "snapshot_dirty",
    "step",
    "origin",
    "submitted_from",
}
_UNDECLARED = _BASIC | _DISPENSABLE

# What a node does beyond the fields of a job: `Launch.lease`, and `Stop.grace`.
LEASE, SHORT_GRACE = "lease", "short_grace"
NOTICES = "notices"  # `Deliver`
RELOAD = "reload"  # `ReloadConfig`
HOOKS = "hooks"  # `TryAgain`
# What a relay does: `ArrayShape.limit`.
ARRAY_LIMIT = "array_limit"
# What a broker does: dependencies of these kinds, and `Dependency.alternative`.
NEEDS, SINGLETON, ALTERNATIVE = "needs", "singleton", "alternative"

BOOKINGS = "bookings"  # `Book` and its like

_DESCRIPTIONS = {
    "stdin": "standard input",
    "away_home": "a job from a machine with another home folder",
    "script": "the script's text as it is now",
    "batch": "a job that was written for Slurm",
    "group": "your present group",
    "visible_devices": "your CUDA_VISIBLE_DEVICES",
    ARRAY_LIMIT: "this array's %limit",
    "amendment": "this change",
    "variables": "--env",
    "dependency": "dependencies",
    SINGLETON: "--dependency singleton",
    ALTERNATIVE: "`?` in --dependency",
    "time_limit": "--time",
    "gpu_fraction": "--gpus",
    "gpu_models": "--gpu-model",
    "resources": "--resource",
    "paired": "this --sweep",
    "quoting": "this --sweep",
}


def _declared(kind: type[Struct]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name not in _UNDECLARED]


@cache
def _defaults(kind: type[Struct]) -> dict[str, object]:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in msgspec.structs.fields(kind)
        if field.name not in _UNDECLARED
    }


def of_a_node() -> tuple[str, ...]:
    beyond_jobs = (LEASE, SHORT_GRACE, NOTICES, RELOAD, HOOKS)
    return (*_declared(Execution), *beyond_jobs, *map(of_attending, PURPOSES))


def of_a_broker() -> tuple[str, ...]:
    kinds = (Submit, JobSpec, ArraySpec, Variation, Cancel, Retry, Update)
    return (
        *(name for kind in kinds for name in _declared(kind)),
        NEEDS,
        SINGLETON,
        ALTERNATIVE,
        BOOKINGS,
    )


def of_attending(purpose: Purpose) -> str:
    return f"stream:{purpose}"


def of_running(kind: str, *, with_gpus: bool) -> str:
    """That a node or a relay can run images of this kind."""
    return f"image:{kind}{':gpus' * with_gpus}"


def needed_on_a_node(spec: JobSpec, gpus: int) -> tuple[str, ...]:
    runs = [of_running(images.kind_of(spec.image), with_gpus=gpus > 0)] if spec.image else []
    return (*_used(spec, Execution), *runs)


def needed_by_the_broker(request: Checked) -> set[str]:
    """Of an amendment, the broker itself refuses the fields that it does not know."""
    if isinstance(request, Recall):
        return {"amendment"}
    if not isinstance(request, Submit):
        return set(_used(request, type(request)))
    array = request.array
    parts = (request, request.spec, *([array, *(array.variations or ())] if array else ()))
    kinds: set[str] = {
        each.kind for each in request.dependencies if each.kind in (NEEDS, SINGLETON)
    }
    kinds |= {ALTERNATIVE for each in request.dependencies if each.alternative}
    return {name for part in parts for name in _used(part, type(part))} | kinds


def described(features: Iterable[str]) -> str:
    """As users know them: by default, as the option of the same name."""
    fields = sorted(each.partition(":")[0] for each in features)
    names = (_DESCRIPTIONS.get(each, f"--{each.replace('_', '-')}") for each in fields)
    return " and ".join(dict.fromkeys(names))


def _used(part: Struct, kind: type[Struct]) -> Iterable[str]:
    return (name for name, default in _defaults(kind).items() if getattr(part, name) != default)
