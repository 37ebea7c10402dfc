"""taskq's own nodes as Slurm has them. Relays are not among them."""

import re
from typing import NamedTuple

from taskq import Client, NodeInfo
from taskq.submit.slurm.partitions import Partition, partitions_of
from taskq_protocol.slurm import hostlists

# In the order in which sinfo lists them, with each one's short form.
STATES = {
    "down*": "down*",
    "draining": "drng",
    "drained": "drain",
    "maint": "maint",
    "reserved": "resv",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
}
_DRAIN = re.compile(r"drained by (?P<user>[^:]+)(?:: (?P<why>.*))?", re.DOTALL)
_TAKEN = ("allocated", "shared", "foreign")


class Node(NamedTuple):
    info: NodeInfo

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def use(self) -> str:
        """Whether or not it takes more jobs."""
        if not self.info.jobs:
            return "idle"
        return "mixed" if self.info.cpus_free > 0 else "allocated"

    @property
    def state(self) -> str:
        if self.info.state == "unreachable":
            return "down*"
        if self.is_open:
            return self.booked if self.booked and not self.info.jobs else self.use
        return "draining" if self.info.jobs else "drained"

    @property
    def full_state(self) -> str:
        if self.info.state == "unreachable":
            return "down+not_responding"
        flags = ("" if self.is_open else "drain", self.booked.replace("maint", "maintenance"))
        return "+".join(filter(None, (self.use, *flags)))

    @property
    def booked(self) -> str:
        """Slurm's word for it, if all of it is booked now."""
        whole = (each for each in self.info.bookings if each.active and each.gpus is None)
        return next(("maint" if each.maintenance else "reserved" for each in whole), "")

    @property
    def is_open(self) -> bool:
        return self.info.state == "up"

    @property
    def reason(self) -> str | None:
        if self.info.state == "unreachable":
            return "Not responding"
        if drain := self._drain:
            return drain["why"] or "drained"
        return None if self.is_open else self.info.message or self.info.state

    @property
    def drained_by(self) -> str | None:
        return self._drain["user"] if self._drain else None

    @property
    def _drain(self) -> re.Match[str] | None:
        return _DRAIN.fullmatch(self.info.message or "")

    @property
    def allocated_cpus(self) -> int:
        return max(0, self.info.cpus - self.info.cpus_free) if self.info.jobs else 0

    @property
    def allocated_memory(self) -> int:
        return self.info.memory_total_mib - self.info.memory_free_mib if self.info.jobs else 0

    @property
    def features(self) -> str | None:
        return ",".join(name for name, n in self.info.resources.items() if n is None) or None

    @property
    def gres(self) -> dict[str, int]:
        gpus = sum(gpu.state != "excluded" for gpu in self.info.gpus)
        counts = {"gpu": gpus} | {k: n for k, n in self.info.resources.items() if k != "gpu"}
        return {name: count for name, count in counts.items() if count}

    @property
    def gres_used(self) -> dict[str, int]:
        """A GPU with an outsider's process on it is not to be had either."""
        gpus = sum(gpu.state in _TAKEN or bool(gpu.jobs) for gpu in self.info.gpus)
        free = self.info.resources_free
        return {
            name: gpus if name == "gpu" else count - (free.get(name) or 0)
            for name, count in self.gres.items()
        }


def gres_text(counts: dict[str, int]) -> str | None:
    return ",".join(f"{name}:{count}" for name, count in counts.items()) or None


def read_nodes(client: Client) -> tuple[dict[str, Node], list[Partition]]:
    """The nodes are by name, in order."""
    own = {each.name: each for each in client.nodes() if each.kind == "local"}
    nodes = {name: Node(own[name]) for name in hostlists.in_order(own)}
    return nodes, partitions_of(list(own.values()))
