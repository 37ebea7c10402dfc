"""What a job asks of a node. Jobs that ask the same are placed, or not, alike."""

from typing import NamedTuple

from taskq_broker.core.jobs import Job
from taskq_broker.core.submissions import Submission
from taskq_protocol.specs import GpuExclusion

ANY_NODE = "local"


class Demand(NamedTuple):
    user: str
    gpus: int
    cpus: int
    mem: int
    exclude_gpus: tuple[GpuExclusion, ...]
    on: tuple[str, ...]
    unfit_nodes: tuple[tuple[str, str], ...]
    doubted: str | None

    @classmethod
    def of(cls, submission: Submission, job: Job) -> "Demand":
        spec = submission.spec
        return cls(
            submission.user,
            submission.gpus_of(job),
            spec.cpus,
            spec.mem or 0,
            spec.exclude_gpus,
            spec.on,
            tuple(job.unfit_nodes.items()),
            submission.doubted,
        )

    def preference(self, node: str) -> int | None:
        """The node's place in `--on`, or None if it is not there."""
        names = self.on or (ANY_NODE,)
        return next((rank for rank, name in enumerate(names) if name in (node, ANY_NODE)), None)

    def excludes(self, node: str, index: int) -> bool:
        return any(each.index == index and each.node in (None, node) for each in self.exclude_gpus)
