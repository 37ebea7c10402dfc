"""The cluster as the page shows it: its totals, and one page of its nodes."""

from collections import Counter, defaultdict

from msgspec.structs import asdict

from taskq import GpuInfo, NodeInfo
from taskq_cli.drawing.booking_phrases import on_its_node
from taskq_cli.drawing.gpus import memory_by_holder, short_model
from taskq_cli.web.load import Hour, share
from taskq_cli.web.source import Snapshot

NODES = 6

_TROUBLE = ("unhealthy", "unreachable")


def cluster_view(snapshot: Snapshot, hour: Hour, search: str, page: int) -> dict[str, object]:
    broker, nodes = snapshot
    words = search.casefold().split()
    found = [node for node in nodes if not words or _matches(node, words)]
    found.sort(key=lambda node: node.name != search)  # gpu1 before all that contain it
    page = min(page, max(0, len(found) - 1) // NODES)
    first = page * NODES
    return {
        "user": broker.user,
        "totals": _totals(snapshot, hour),
        "heads": [asdict(head) for head in broker.heads],
        "map": [
            {"name": node.name, "state": node.state, "gpus": [gpu.state for gpu in node.gpus]}
            for node in (found if len(nodes) > NODES else [])
        ],
        "nodes": [_node(node, hour) for node in found[first : first + NODES]],
        "page": page,
        "first": first,
        "found": len(found),
    }


def _totals(snapshot: Snapshot, hour: Hour) -> dict[str, object]:
    broker, nodes = snapshot
    gpus = [gpu for node in nodes for gpu in node.gpus]
    reached = [gpu for node in nodes if node.state != "unreachable" for gpu in node.gpus]
    loads = [gpu.utilization for gpu in gpus if gpu.utilization is not None]
    held = share(100 * sum(bool(gpu.jobs) for gpu in reached), len(reached))
    return {
        "nodes": len(nodes),
        "troubled": sum(map(_is_troubled, nodes)),
        "gpus": len(gpus),
        "states": Counter(gpu.state for gpu in gpus),
        "running": broker.running,
        "pending": broker.pending,
        "step_seconds": hour.step_seconds,
        "load": [*hour.load, share(sum(loads), len(loads))],
        "held": [*hour.held, held],
    }


def _is_troubled(node: NodeInfo) -> bool:
    return node.state in _TROUBLE or any(gpu.warnings or gpu.state in _TROUBLE for gpu in node.gpus)


def _matches(node: NodeInfo, words: list[str]) -> bool:
    """Each word is part of its name or of a model, or the whole of a state, a user or a job id."""
    models = {gpu.model or "" for gpu in node.gpus}
    texts = " ".join([node.name, *models]).casefold()
    terms = {
        node.kind,
        node.state,
        "attention" if _is_troubled(node) else "",
        "booked" if node.bookings else "",
        *(each.user or each.project or each.holder for each in node.bookings),
        *node.resources,
        *node.jobs.values(),
        *(id for job in node.jobs for id in (job, job.partition("_")[0])),
        *(gpu.state for gpu in node.gpus),
        *(name for gpu in node.gpus for name in memory_by_holder(gpu)[1]),
    }
    terms = {term.casefold() for term in terms}
    return all(word in terms or word in texts for word in words)


def _node(node: NodeInfo, hour: Hour) -> dict[str, object]:
    on_gpus = {id for gpu in node.gpus for id in gpu.jobs}
    return {
        "name": node.name,
        "kind": node.kind,
        "state": node.state,
        "message": node.message,
        "models": Counter(short_model(gpu) for gpu in node.gpus if gpu.model),
        "max_jobs": node.max_jobs,
        "cpus": node.cpus,
        "cpus_free": node.cpus_free,
        "gpus": [_gpu(node, gpu, hour) for gpu in node.gpus],
        "other_jobs": [id for id in node.jobs if id not in on_gpus],
        "notes": [] if node.message else _notes(node.gpus),
        "bookings": [on_its_node(each) for each in node.bookings],
        "warnings": [warning for gpu in node.gpus for warning in gpu.warnings],
    }


def _notes(gpus: list[GpuInfo]) -> list[str]:
    """Why GPUs are not free, where their rows do not tell."""
    labels = defaultdict(list)
    for gpu in gpus:
        if gpu.state == "booked":  # which the node's bookings tell
            continue
        if gpu.message and (gpu.state == "unhealthy" or not any(memory_by_holder(gpu))):
            labels[gpu.message.removeprefix(f"{gpu.state}: ")].append(gpu.label)
    return [f"GPU {', '.join(each)}: {message}" for message, each in labels.items()]


def _gpu(node: NodeInfo, gpu: GpuInfo, hour: Hour) -> dict[str, object]:
    by_job, by_outsider = memory_by_holder(gpu)
    return {
        "label": gpu.label,
        "model": gpu.model,
        "state": gpu.state,
        "load": [*hour.of(node.name, gpu.uuid), gpu.utilization],
        "memory_used_mib": gpu.memory_used_mib,
        "memory_total_mib": gpu.memory_total_mib,
        "temperature": gpu.temperature,
        "power_watts": gpu.power_watts,
        "jobs": [{"id": id, "user": node.jobs.get(id)} for id in by_job],
        "outsiders": list(by_outsider),
    }
