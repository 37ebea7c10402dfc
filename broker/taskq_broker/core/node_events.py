"""What a node's new report changes: for the record, for the ledger and for the scheduler."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from taskq_broker.model.nodes import Node
from taskq_protocol.messages import events
from taskq_protocol.messages.nodes import GpuInfo, NodeReport

READINGS = ("memory_used_mib", "utilization", "temperature", "power_watts")

_of_a_gpu = attrgetter(*{*GpuInfo.__struct_fields__} - {*READINGS, "processes"})
_of_a_node = attrgetter(*{*NodeReport.__struct_fields__} - {"gpus"})


def is_only_readings(node: Node, report: NodeReport) -> bool:
    """Whether a new report would change none of the three, which is so of nearly all."""
    before = node.report
    return (
        not any(each.allocation.gpu_mib for each in node.tenants.values())
        and _of_a_node(report) == _of_a_node(before)
        and list(map(_of_a_gpu, report.gpus)) == list(map(_of_a_gpu, before.gpus))
    )


def report_events(node: Node, before: NodeReport) -> Iterator[events.Event]:
    report = node.report
    if _size(report) != _size(before):
        yield events.NodeResized(node.name, *_size(report))
    if report.problem != before.problem:
        yield events.NodeProblem(node.name, report.problem)
    states = {gpu.uuid: _lasting_state(gpu) for gpu in before.gpus}
    for gpu in report.gpus:
        if (state := _lasting_state(gpu)) != states.get(gpu.uuid, "free"):
            message = None if state == "free" else gpu.message
            yield events.GpuChanged(node.name, gpu.uuid, gpu.label, state, message)


def equipment(report: NodeReport) -> object:
    """The part of a report that says what the node has in all."""
    gpus = [
        (gpu.index, gpu.uuid, gpu.model, gpu.memory_total_mib, gpu.island, gpu.state == "excluded")
        for gpu in report.gpus
    ]
    return gpus, replace(report, gpus=[], problem=None, gpu_problem=None, driver=None, notice=None)


def availability(node: Node, report: NodeReport) -> object:
    """The part of a report that is worth a scheduling pass: on a shared GPU, memory too."""
    shared = {
        uuid
        for each in node.tenants.values()
        if each.allocation.gpu_mib
        for uuid in each.allocation.gpus
    }
    return report.problem, [
        (gpu.state, gpu.uuid in shared and (gpu.memory_used_mib, gpu.processes, gpu.exclusive))
        for gpu in report.gpus
    ]


def _size(report: NodeReport) -> tuple[int, int, int]:
    return len(report.gpus), report.cpus, report.memory


def _lasting_state(gpu: GpuInfo) -> str:
    """A GPU settles for a moment after each job, which is no news."""
    return "free" if gpu.state == "settling" else gpu.state
