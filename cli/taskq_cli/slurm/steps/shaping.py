"""From srun's options to the nodes, tasks, CPUs and GPUs that a step asks for."""

import re
from collections.abc import Callable
from typing import Literal, TypeVar

from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.steps.options import Settings
from taskq_protocol.messages.steps import Binding, Shape
from taskq_protocol.slurm import amounts, hostlists
from taskq_protocol.values.units import MIB

T = TypeVar("T")

_MOST = 1 << 31
_WIDEST_MASK = 1 << 14
# A job has a share of its node's CPUs and no cores of its own, so there is nothing to bind to.
_UNBOUND = {"no", "none", "rank", "rank_ldom", "sockets", "cores", "threads", "ldoms", "boards"}
_TALK = r"(^|,)(q|quiet|v|verbose)(?=,|$)"


def value_of(settings: Settings, name: str, read: Callable[[str], T]) -> T | None:
    if name not in settings:
        return None
    try:
        return read(settings[name])
    except ValueError:
        raise Failure(f"Invalid --{name} specification: {settings[name]}", code=255) from None


def number(text: str) -> int:
    if (found := amounts.count(text)) >= _MOST:
        raise ValueError(text)
    return found


def positive(text: str) -> int:
    if not (found := number(text)):
        raise ValueError(text)
    return found


def shape_of(settings: Settings, typed: Settings, warn: Callable[[str], None]) -> Shape:
    """`typed` are those of the settings that did not come from the job's variables."""
    tasks = value_of(settings, "ntasks", positive)
    each = value_of(settings, "ntasks-per-node", positive)
    least, most = value_of(settings, "nodes", _range) or (None, None)
    include = _hosts(settings, "nodelist") + _hosts(settings, "nodefile")
    distribution = value_of(settings, "distribution", _distribution) or "block"
    if distribution == "arbitrary":
        if not include or ("ntasks" in typed and tasks != len(include)):
            raise Failure("--distribution=arbitrary needs a --nodelist with a node for each task")
        tasks, least, most = len(include), None, None
    gpus, gpus_per_node = value_of(settings, "gpus", _gpus), _gpus_per_node(settings)
    gpus_per_task = value_of(settings, "gpus-per-task", _gpus)
    if gpus and gpus_per_task and "ntasks" not in typed:
        tasks = max(gpus // gpus_per_task, 1)
    if sharers := value_of(settings, "ntasks-per-gpu", positive):
        gpus_per_task = None
        if "ntasks" not in typed and (gpus or gpus_per_node):
            tasks = sharers * (gpus or (gpus_per_node or 0) * (least or 1))
        elif tasks and not (gpus or gpus_per_node):
            gpus = -(-tasks // sharers)
    if tasks and least and tasks < least:
        warn(f"can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")
        least = most = tasks
    if tasks and each and least and tasks // each != least:
        if tasks > each:
            warn(
                f"can't honor --ntasks-per-node set to {each} which doesn't match the requested "
                f"tasks {tasks} with the number of requested nodes {least}. "
                "Ignoring --ntasks-per-node."
            )
        each = None
    if tasks and each and not least:
        least = most = -(-tasks // each)
    cpus = value_of(settings, "cpus-per-task", positive)
    for_gpus = (value_of(settings, "cpus-per-gpu", positive) or 0) * (gpus_per_task or 0)
    return Shape(
        tasks=tasks,
        nodes=least,
        most_nodes=most,
        tasks_per_node=each,
        include=include,
        exclude=_hosts(settings, "exclude"),
        relative=value_of(settings, "relative", number),
        distribution=distribution,
        cpus_per_task=cpus or for_gpus or 1,
        gpus=gpus,
        gpus_per_node=gpus_per_node,
        gpus_per_task=gpus_per_task,
        mem=(value_of(settings, "mem", amounts.mebibytes) or 0) * MIB,
        exact=bool(cpus or {"exact", "exclusive"} & settings.keys()),
        overlap="overlap" in settings,
        overcommit="overcommit" in settings,
    )


def cpu_binding(settings: Settings) -> Binding | None:
    kind, _, listed = re.sub(_TALK, "", settings.get("cpu-bind", "")).strip(",").partition(":")
    if kind in ("map_cpu", "mask_cpu"):
        return value_of(settings, "cpu-bind", lambda _: _listed(kind, listed))
    if kind and kind not in _UNBOUND:
        raise Failure(f"--cpu-bind={kind} is not supported by taskq")
    return None


def gpu_binding(settings: Settings, shape: Shape) -> Binding | None:
    kind, _, listed = re.sub(_TALK, "", settings.get("gpu-bind", "")).strip(",").partition(":")

    def read(_: str) -> Binding | None:
        match kind:
            case "none" | "closest":
                return None
            case "single":
                return Binding(each=1, sharers=positive(listed))
            case "per_task":
                return Binding(each=positive(listed))
            case "map_gpu" | "mask_gpu":
                return _listed(kind, listed)
        raise ValueError(kind)

    if kind:
        return value_of(settings, "gpu-bind", read)
    if sharers := value_of(settings, "ntasks-per-gpu", positive):
        return Binding(each=1, sharers=sharers)
    return Binding(each=shape.gpus_per_task) if shape.gpus_per_task else None


def _listed(kind: str, text: str) -> Binding:
    masks: list[str] = []
    for item in text.split(","):
        what, _, times = item.partition("*")
        value = int(what, 16 if kind.startswith("mask") or what.startswith("0x") else 10)
        if value < 0 or (kind.startswith("map") and value >= _WIDEST_MASK):
            raise ValueError(item)
        mask = value if kind.startswith("mask") else 1 << value
        masks += [f"{mask:x}"] * min(positive(times or "1"), _WIDEST_MASK)
    return Binding(masks=tuple(masks))


def _range(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    if positive(most or least) < positive(least):
        raise ValueError(text)
    return positive(least), positive(most or least)


def _hosts(settings: Settings, option: str) -> tuple[str, ...]:
    return tuple(hostlists.of_option(option, settings.get(option, "")))


def _distribution(text: str) -> Literal["block", "cyclic", "arbitrary"]:
    match re.split("[:,]", text.lower())[0]:
        case "*" | "block" | "nopack" if "pack" not in text.lower().split(","):
            return "block"
        case "cyclic":
            return "cyclic"
        case "arbitrary":
            return "arbitrary"
    raise Failure(f"--distribution={text} is not supported by taskq")


def _gpus(text: str) -> int:
    """Any model is that of the job's own GPUs."""
    return sum(number(each.rpartition(":")[2]) for each in text.split(","))


def _gpus_per_node(settings: Settings) -> int | None:
    def in_gres(text: str) -> int | None:
        if text.lower() == "none":
            return 0
        asked = [each.removeprefix("gres:").split(":") for each in text.split(",")]
        last = [its[-1] for its in asked if its[0] == "gpu"]
        return sum(number(each) if each.isdigit() else 1 for each in last) if last else None

    given = value_of(settings, "gpus-per-node", _gpus)
    return value_of(settings, "gres", in_gres) if given is None else given
