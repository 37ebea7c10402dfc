"""What one `submit` made: a job, or an array of them. Its number is their id."""

from dataclasses import dataclass, field

from msgspec import Struct

from taskq_broker.core.dependencies import Edge
from taskq_broker.core.jobs import Job
from taskq_broker.core.tally import Tally
from taskq_protocol.specs import JobSpec


class Template(Struct, frozen=True, omit_defaults=True):
    """The part that never changes, as the ledger stores it."""

    spec: JobSpec
    edges: tuple[Edge, ...] = ()
    is_array: bool = False
    limit: int | None = None
    vouched_by: str | None = None  # the node that forwarded it


@dataclass(slots=True, eq=False)
class Submission:
    number: int
    user: str
    template: Template
    environment: bytes  # a digest: identical environments are stored once
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    tally: Tally = field(default_factory=Tally)

    jobs: dict[int | None, Job] = field(default_factory=dict)
    unmet: dict[Edge, None] = field(default_factory=dict)  # a set that keeps its order
    placements_held: int = 0
    doubted: str | None = None  # the node on whose word alone a privileged user submitted it

    @property
    def spec(self) -> JobSpec:
        return self.template.spec

    @property
    def live(self) -> bool:
        """Whether the broker must keep it in memory."""
        return bool(self.tally.unfinished or self.placements_held)

    def gpus_of(self, job: Job) -> int:
        if job.variation and job.variation.gpus is not None:
            return job.variation.gpus
        return self.spec.gpus

    def command_of(self, job: Job) -> tuple[str, ...]:
        if job.variation and job.variation.shell_text is not None:
            return (*self.spec.command[:-1], job.variation.shell_text)
        return self.spec.command

    def blocks(self, job: Job) -> bool:
        """Whether `job` must wait for dependencies. Automatic retries do not wait again."""
        return bool(self.unmet) and not job.started
