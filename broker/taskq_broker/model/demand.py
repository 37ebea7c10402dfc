"""What a job asks for. Jobs that ask the same are placed, or not, alike."""

from typing import NamedTuple

from taskq_protocol.messages.specs import GpuExclusion
from taskq_protocol.values.units import MIB

ANY_NODE = "local"


class Demand(NamedTuple):
    """GPUs, CPUs, memory and resources are for each of `nodes` nodes."""

    user: str
    nodes: int = 1
    gpus: int = 0
    gpu_fraction: float | None = None
    gpu_mem: int | None = None
    min_gpu_mem: int | None = None
    gpu_models: tuple[str, ...] = ()
    exclude_gpus: tuple[GpuExclusion, ...] = ()
    cpus: int = 1
    mem: int = 0
    resources: tuple[tuple[str, int], ...] = ()
    time_limit: float | None = None
    grace: float | None = None
    preemptible: bool = False
    on: tuple[str, ...] = ()
    unfit_nodes: tuple[tuple[str, str], ...] = ()
    doubted: str | None = None
    features: tuple[str, ...] = ()
    service: int | None = None  # its number, if it is one
    needs: tuple[int, ...] = ()  # services
    keeps: frozenset[int] = frozenset()  # the services whose end waits for it
    beside: tuple[str, ...] = ()  # the nodes of those that it can reach only from there
    name: str | None = None  # if its run time is known: a short job must not queue behind a long
    project: str | None = None

    @property
    def shares(self) -> bool:
        return bool(self.gpus and (self.gpu_fraction or self.gpu_mem))

    @property
    def named_nodes(self) -> set[str]:
        """The nodes that it treats differently from others in the same state."""
        names = {*self.on, *self.beside, *(name for name, _ in self.unfit_nodes)}
        names.update(each.node for each in self.exclude_gpus if each.node)
        return (names | {self.doubted} if self.doubted else names) - {ANY_NODE}

    def mib_of(self, total_mib: int) -> int:
        """How much it takes of a GPU of this size. 80G is all of one that is sold as 80G."""
        if self.gpu_mem:
            return min(total_mib, -(-self.gpu_mem // MIB))
        return max(1, int(self.gpu_fraction * total_mib)) if self.gpu_fraction else total_mib

    def features_beyond(self, known: tuple[str, ...]) -> list[str]:
        return [feature for feature in self.features if feature not in known]

    def preference(self, node: str) -> int | None:
        """The node's place in `--on`, or None if it is not there."""
        if not self.on:
            return 0
        return next((rank for rank, name in enumerate(self.on) if name in (node, ANY_NODE)), None)

    def excludes(self, node: str, index: int) -> bool:
        return any(each.index == index and each.node in (None, node) for each in self.exclude_gpus)
