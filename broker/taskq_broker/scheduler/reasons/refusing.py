"""Why no node could ever run a demand, in words made from the filters' own rejections."""

from taskq_broker.model.demand import ANY_NODE, Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.relaying import (
    distrust,
    named_relays,
    names_machines,
    relay_objection,
)
from taskq_broker.scheduler.room.filtering import (
    Lack,
    Rejection,
    objection,
    shortage,
)
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.errors import Refused
from taskq_protocol.messages.features import described, of_running
from taskq_protocol.values import images
from taskq_protocol.values.units import MIB, counted, format_size

_QUEUE_ANYWAY = "--wait-for-node to queue it anyway"
_RUNTIMES_FOR = {
    images.REGISTRY: "Apptainer or Podman",
    images.FOLDER: "Apptainer or Podman",
    images.SIF: "Apptainer",
    images.PODMANS_OWN: "Podman",
}


def mismatch(scheduler: Scheduler, demand: Demand, node: Node) -> Rejection | None:
    """Why the node could not run the demand even if it were up and idle."""
    rejection = objection(demand, node)
    if rejection and rejection.lack is not Lack.FEATURES:
        return rejection
    return shortage(demand, node.name, scheduler.fleet.total_capacity(node)) or rejection


def impossibility(scheduler: Scheduler, demand: Demand) -> Refused | None:
    """Why the known nodes could never run the demand, if so."""
    if not scheduler.cluster.nodes:
        return Refused("no node has joined", f"start `taskq agent`, or use {_QUEUE_ANYWAY}")
    for name in demand.on:
        if (
            name != ANY_NODE
            and name not in scheduler.cluster.nodes
            and not scheduler.cluster.relay(demand.user, name)
        ):
            hint = f"see `taskq nodes`, or use {_QUEUE_ANYWAY}"
            return Refused(f"there is no node named {name}, and no such relay", hint)
    objections = [
        relay_objection(demand, relay) for relay in named_relays(scheduler.cluster, demand)
    ]
    if None in objections:
        return None
    return (
        beyond_nodes(scheduler, demand)
        if names_machines(scheduler.cluster, demand)
        else objections[0]
    )


def beyond_nodes(scheduler: Scheduler, demand: Demand) -> Refused | None:
    able, rejections = 0, []
    for node in scheduler.cluster.nodes.values():
        if rejection := mismatch(scheduler, demand, node):
            rejections.append((rejection, node))
        elif (able := able + 1) == demand.nodes:
            return None
    if able:
        return Refused(
            f"it needs {demand.nodes} nodes, and only {able} could run it",
            f"ask for fewer, or use {_QUEUE_ANYWAY}",
        )
    return _refusal(scheduler, demand, *max(rejections, key=lambda pair: pair[0]))


def _refusal(scheduler: Scheduler, demand: Demand, rejection: Rejection, node: Node) -> Refused:
    report = node.report
    match rejection.lack:
        case Lack.UNFIT:
            return Refused(dict(demand.unfit_nodes)[node.name])
        case Lack.FEATURES if all(":" in it for it in demand.features_beyond(report.features)):
            return _no_runtime(demand, node)
        case Lack.FEATURES:
            unknown = described(demand.features_beyond(report.features))
            return Refused(
                f"the agent of {node.name} is an older taskq, and would ignore {unknown}",
                f"upgrade {node.name}",
            )
        case Lack.TRUST:
            return distrust(node.name, demand.user)
        case Lack.USER if report.only_user is None:
            return Refused(
                "no node runs root's jobs",
                "submit as an ordinary user, or set allow_root = true under [agent] in config.toml",
            )
        case Lack.USER:
            return Refused(
                f"no node runs {demand.user}'s jobs; {node.name} runs only {report.only_user}'s",
                "an agent must run as root to serve other users",
            )
        case Lack.RESOURCE if not rejection.has:
            return Refused(
                f"no node that could run it declares the resource {rejection.resource}",
                f"add it to `resources` under [agent] in config.toml, or use {_QUEUE_ANYWAY}",
            )
    has, hint = describe_amount(rejection), f"ask for less, or use {_QUEUE_ANYWAY}"
    if rejection.lack is Lack.GPUS:
        mig = demand.gpus > 1 and any(gpu.mig is not None for gpu in report.gpus)
        aside = " (a job can use only one MIG instance)" if mig else ""
        if not rejection.has and (demand.gpu_models or demand.min_gpu_mem or demand.gpu_mem):
            return Refused(
                f"no node has {describe_need(demand, rejection)}{aside}; "
                f"the GPUs are: {_describe_models(scheduler)}",
                f"ask for one of those, or use {_QUEUE_ANYWAY}",
            )
        has += f" that it could use{aside}" if len(report.gpus) > rejection.has else ""
        has += f" ({report.gpu_problem})" if report.gpu_problem else ""
        if rejection.has and len(scheduler.cluster.nodes) > 1:
            hint = f"use --nodes to span machines, or {_QUEUE_ANYWAY}"
    need = describe_need(demand, rejection)
    return Refused(f"no node can run {need}; the largest, {node.name}, has {has}", hint)


def _no_runtime(demand: Demand, node: Node) -> Refused:
    kind = next(
        each
        for each in _RUNTIMES_FOR
        if of_running(each, with_gpus=demand.gpus > 0) in demand.features
    )
    then = f"then run `taskq reload`; or use {_QUEUE_ANYWAY}"
    if of_running(kind, with_gpus=False) in node.report.features:
        return Refused(
            f"no node can give this image a GPU: Podman on {node.name} knows of none",
            f"run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` there, {then}",
        )
    has = " and ".join(node.report.container_runtimes) or "none"
    return Refused(
        f"this image needs {_RUNTIMES_FOR[kind]}, and no node that could run the job has "
        f"{'either' if ' or ' in _RUNTIMES_FOR[kind] else 'it'}; {node.name} has {has}",
        f"install it on a node, or see container_runtime there, {then}",
    )


def _describe_models(scheduler: Scheduler) -> str:
    known = (gpu for gpu in scheduler.fleet.gpus if (gpu.model or gpu.sized) and not gpu.excluded)
    sorts = {(gpu.model or "an unnamed model", gpu.nominal_mib) for gpu in known}
    names = [
        f"{model} ({format_size(mib * MIB)})" if mib else model for model, mib in sorted(sorts)
    ]
    return ", ".join(name.removeprefix("NVIDIA ") for name in names) or "none"


def describe_need(demand: Demand, rejection: Rejection) -> str:
    match rejection.lack:
        case Lack.MEMORY if rejection.needs > demand.mem:
            return f"{format_size(rejection.needs)} of memory, counting its share of a unified GPU"
        case Lack.MEMORY:
            return f"{format_size(demand.mem)} of memory"
        case Lack.CPUS:
            return counted(demand.cpus, "CPU")
        case Lack.RESOURCE:
            return f"{dict(demand.resources)[rejection.resource]} of {rejection.resource}"
    need = counted(demand.gpus, f"{'/'.join(demand.gpu_models)} GPU".strip())
    if demand.min_gpu_mem:
        need += f" of at least {format_size(demand.min_gpu_mem)}"
    if demand.gpu_mem:
        return f"{format_size(demand.gpu_mem)} on {need}"
    return f"{demand.gpu_fraction:g} of {need}" if demand.gpu_fraction else need


def describe_amount(rejection: Rejection) -> str:
    sized = rejection.lack is Lack.MEMORY and rejection.has
    return format_size(rejection.has) if sized else str(rejection.has)
