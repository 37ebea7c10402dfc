"""A submitter's CUDA_VISIBLE_DEVICES, which keeps a job to those GPUs of their own machine."""

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.node_wording import driver_awaited
from taskq_broker.model.callers import Caller
from taskq_protocol.errors import Refused
from taskq_protocol.messages.nodes import GpuInfo
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import GpuExclusion, JobSpec
from taskq_protocol.values.units import counted


def kept_to_visible_gpus(cluster: Cluster, caller: Caller, request: Submit) -> JobSpec:
    spec, devices = request.spec, request.visible_devices
    variations = (request.array and request.array.variations) or ()
    most = max([spec.gpus, *(each.gpus or 0 for each in variations)])
    if devices is None or not most:
        return spec
    machines = [node for node in cluster.nodes.values() if not node.relay]
    own = [node for node in machines if caller.is_on(node)]
    if cluster.awaits_nodes or any(node.report.probing for node in own):
        raise driver_awaited()
    entries = [entry.strip() for entry in devices.split(",")]
    hidden: list[GpuExclusion] = []
    for node in own:
        visible = [gpu for gpu in node.report.gpus if _is_named(gpu, entries)]
        if len(visible) < most <= len(node.report.gpus) and machines == [node] and not spec.on:
            raise Refused(
                f"the job needs {counted(most, 'GPU')}, and CUDA_VISIBLE_DEVICES={devices} "
                f"in your shell lets it have {len(visible)}",
                "run `unset CUDA_VISIBLE_DEVICES`",
            )
        others = {gpu.index for gpu in node.report.gpus} - {gpu.index for gpu in visible}
        hidden += [GpuExclusion(index, node.name) for index in sorted(others)]
    return replace(spec, exclude_gpus=tuple(dict.fromkeys([*spec.exclude_gpus, *hidden])))


def _is_named(gpu: GpuInfo, entries: list[str]) -> bool:
    uuids = tuple(entry for entry in entries if entry.startswith(("GPU-", "MIG-")))
    return str(gpu.index) in entries or gpu.uuid.startswith(uuids)
