"""Why a demand waits or is refused, in words made from the filters' own rejections."""

from collections.abc import Collection

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.demand import ANY_NODE, Demand
from taskq_broker.scheduler.filtering import Lack, Rejection, mismatch, shortage, usable_gpus
from taskq_broker.scheduler.reservation import NOTHING, Reservation
from taskq_protocol.errors import Refused
from taskq_protocol.units import counted, format_size

_QUEUE_ANYWAY = "--wait-for-node to queue it anyway"


def impossibility(demand: Demand, nodes: Collection[Node]) -> Refused | None:
    """Why no known node could ever run the demand, if so."""
    if not nodes:
        return Refused("no node has joined", f"start `taskq agent`, or use {_QUEUE_ANYWAY}")
    if unknown := set(demand.on) - {ANY_NODE, *(node.name for node in nodes)}:
        return Refused(
            f"there is no node named {min(unknown)}", f"see `taskq nodes`, or use {_QUEUE_ANYWAY}"
        )
    rejections = []
    for node in nodes:
        if (rejection := mismatch(demand, node)) is None:
            return None
        rejections.append((rejection, node))
    rejection, node = max(rejections, key=lambda pair: pair[0])
    if rejection.lack is Lack.UNFIT:
        return Refused(dict(demand.unfit_nodes)[node.name])
    if rejection.lack is Lack.TRUST:
        return Refused(
            f"{node.name} is the broker's machine, and takes no job that another node submits "
            f"as an administrator or a system account, such as {demand.user}",
            f"submit it on {node.name}",
        )
    if rejection.lack is Lack.USER and node.report.only_user is None:
        return Refused(
            "no node runs root's jobs",
            "submit as an ordinary user, or set allow_root = true under [agent] in config.toml",
        )
    if rejection.lack is Lack.USER:
        return Refused(
            f"no node runs {demand.user}'s jobs; {node.name} runs only {node.report.only_user}'s",
            "an agent must run as root to serve other users",
        )
    has = _amount(rejection.lack, rejection.has)
    if rejection.lack is Lack.GPUS and len(node.report.gpus) > rejection.has:
        has += " not excluded"
    if rejection.lack is Lack.GPUS and node.report.gpu_problem:
        has += f" ({node.report.gpu_problem})"
    return Refused(
        f"no node can run {_need(demand, rejection.lack)}; the largest, {node.name}, has {has}",
        f"ask for less, or use {_QUEUE_ANYWAY}",
    )


def explain(
    demand: Demand, nodes: Collection[Node], reservation: Reservation | None
) -> tuple[str, str]:
    """The reason and message of a job that the last pass left waiting."""
    if refusal := impossibility(demand, nodes):
        return "resources", f"waits for a node: {refusal.message}"
    rejections = []
    for node in nodes:
        if mismatch(demand, node):
            continue
        if (rejection := shortage(demand, node, NOTHING)) is None:
            ahead = f"job {reservation.job}, which is" if reservation else "jobs that are"
            return "priority", f"the room on {node.name} is kept for {ahead} ahead in the queue"
        rejections.append((rejection, node))
    rejection, node = max(rejections, key=lambda pair: pair[0])
    message = _describe_shortage(demand, node, rejection)
    if len(rejections) > 1:
        message += f"; {counted(len(rejections) - 1, 'other node')} can do no better"
    return "resources", message


def _describe_shortage(demand: Demand, node: Node, rejection: Rejection) -> str:
    if rejection.lack is Lack.UNREACHABLE:
        return f"{node.name} is unreachable"
    if rejection.lack is Lack.DRAINED:
        return f"{node.name} is {node.record.drained}"
    if rejection.lack is Lack.OUT_OF_ORDER:
        return f"{node.name} takes no jobs: {node.report.problem}"
    has = _amount(rejection.lack, rejection.has)
    message = f"needs {_need(demand, rejection.lack)}; {node.name} has {has} free"
    if rejection.lack is Lack.GPUS and (obstacles := _obstacles(demand, node)):
        message += f" ({obstacles})"
    return message


def _obstacles(demand: Demand, node: Node) -> str:
    """What keeps GPUs from the queue, besides its own jobs."""
    indices: dict[str, list[str]] = {}
    for gpu in usable_gpus(demand, node):
        if not node.offers(gpu):
            why = node.record.drained_gpus.get(gpu.uuid) or gpu.message or gpu.state
            indices.setdefault(why, []).append(str(gpu.index))
    return "; ".join(
        f"GPU {each[0]} is {why}" if len(each) == 1 else f"GPUs {','.join(each)} are {why}"
        for why, each in indices.items()
    )


def _need(demand: Demand, lack: Lack) -> str:
    if lack is Lack.MEMORY:
        return f"{format_size(demand.mem)} of memory"
    return counted(demand.gpus, "GPU") if lack is Lack.GPUS else counted(demand.cpus, "CPU")


def _amount(lack: Lack, amount: int) -> str:
    return format_size(amount) if lack is Lack.MEMORY and amount else str(amount)
