"""Waiting for the jobs on drained nodes and GPUs to end."""

import time
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from taskq.connection import Connection
from taskq.text import wire_text
from taskq.values import whole_number
from taskq.waiting import Timeout, seconds_of
from taskq_protocol.errors import Refused, WaitTimeout
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.requests import ListNodes, NodeList
from taskq_protocol.values.lookalikes import plain
from taskq_protocol.values.units import first_few

_LONGEST_PAUSE = 2.0
_JOBS_NAMED = 5


class Target(NamedTuple):
    node: str
    gpu: int | None

    @classmethod
    def parse(cls, text: str) -> "Target":
        node, colon, gpu = plain(wire_text("the node", text)).partition(":")
        return cls(node, whole_number("the GPU in NODE:GPU", gpu) if colon else None)

    def __str__(self) -> str:
        return self.node if self.gpu is None else f"GPU {self.gpu} of {self.node}"


def await_empty(
    connection: Connection,
    targets: Sequence[Target],
    timeout: Timeout,
) -> None:
    """It outlasts the broker's absence, and a node's: jobs run on through both."""
    deadline = time.monotonic() + seconds_of(timeout)
    told: dict[Target, bool] = {}
    for look in count():
        listed = connection.call_patiently(ListNodes(), NodeList, deadline).nodes
        nodes = {each.name: each for each in listed if each.kind == "local"}
        busy = {it: jobs for it in targets if (jobs := _occupants(it, nodes.get(it.node)))}
        if not busy:
            return
        for target, jobs in busy.items():
            if told.get(target) != (is_away := nodes[target.node].state == "unreachable"):
                told[target] = is_away
                named = first_few(jobs, _JOBS_NAMED)
                away = ", which is unreachable" * is_away
                connection.notify(f"waiting for {named} on {target}{away}")
        if (left := deadline - time.monotonic()) <= 0:
            target, jobs = next(iter(busy.items()))
            raise WaitTimeout(
                f"{target} still has {first_few(jobs, _JOBS_NAMED)}", "it stays drained"
            )
        time.sleep(min(0.1 * (look + 1), _LONGEST_PAUSE, left))


def _occupants(target: Target, node: NodeInfo | None) -> list[str]:
    if node is None:
        raise Refused(f"there is no node named {target.node}", "see `taskq nodes`")
    gpus = [gpu for gpu in node.gpus if target.gpu in (None, gpu.index)]
    if target.gpu is not None and not gpus:
        raise Refused(f"{node.name} has no GPU {target.gpu}", "see `taskq nodes`")
    is_open = node.state == "up" if target.gpu is None else any(it.state == "free" for it in gpus)
    if is_open:
        raise Refused(f"{target} is not drained, and takes jobs", "see `taskq events`")
    ids = node.jobs if target.gpu is None else [id for gpu in gpus for id in gpu.jobs]
    jobs = [f"job {id} ({node.jobs[id]})" for id in dict.fromkeys(ids)]
    is_held = any(gpu.state in ("allocated", "shared") for gpu in gpus)
    return jobs or ["a job that the ledger does not know"] * is_held
