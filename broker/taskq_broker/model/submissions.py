"""What one `submit` made: a job, or an array of them. Its number is their id."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import asdict, replace

from taskq_broker.model.circumstances import Circumstances
from taskq_broker.model.demand import Demand
from taskq_broker.model.dependencies import Edge, services_among
from taskq_broker.model.jobs import Job, Requirements
from taskq_broker.model.returning import nodes_for
from taskq_broker.model.revisions import Revisions, revised
from taskq_broker.model.suspects import Work
from taskq_broker.model.tally import Tally
from taskq_protocol import limits
from taskq_protocol.messages.features import ARRAY_LIMIT, needed_on_a_node
from taskq_protocol.messages.relays import ArrayShape
from taskq_protocol.messages.specs import Begin, GpuExclusion, JobSpec
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.placeholders import Quoting, fill_in, filled_length

_MOST_FILLED = 4 * limits.COMMAND_BYTES  # more than Linux takes, however it is set up
_OVERFLOWING = ("/bin/sh", "-c", "echo 'taskq: the command is too long' >&2; exit 126")


class Template(Struct, frozen=True, omit_defaults=True):
    """What was asked for, as the ledger stores it. Only `Cluster.revise` changes it."""

    spec: JobSpec
    edges: tuple[Edge, ...] = ()
    is_array: bool = False
    limit: int | None = None
    sweep: dict[str, list[str]] = {}
    vouched_by: str | None = None  # the node that forwarded it
    paired: tuple[str, ...] = ()
    quoting: tuple[Quoting, ...] = ()
    step: int | None = None
    relayed_limit: int | None = None  # in the place of `limit`, if the array's relay keeps it
    parent: JobId | None = None  # the job that submitted it
    task_gpus: tuple[int | float, int | float] | None = None  # the fewest and the most
    begin: Begin | None = None  # until it has come
    revisions: Revisions = {}
    singleton: bool = False
    numbered: tuple[int, ...] = ()  # a batch array's indices, in order: each task has a job number


class _SpecOutline(Struct):
    name: str
    cwd: str
    submitted_from: tuple[str, ...] = ()
    project: str | None = None


class _RevisionOutline(Struct):
    name: str | None = None


class Outline(Struct):
    """As much of a stored template as a search reads."""

    spec: _SpecOutline
    revisions: dict[str, _RevisionOutline] = {}

    @property
    def has_one_name(self) -> bool:
        return "{" not in self.spec.name and not any(it.name for it in self.revisions.values())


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
    # By the task that they hold back, or None for all. Each is a set that keeps its order.
    unmet: dict[int | None, dict[Edge, None]] = field(default_factory=dict)
    placements_held: int = 0
    kept: int = 0  # by so many pieces of work that are under way
    circumstances: Circumstances = field(default=Circumstances(), init=False)  # see `adjust`
    counted_by: tuple[int, ...] = field(default=(), init=False)  # the services that know it a user
    users_keep: frozenset[int] = field(default=frozenset(), init=False)  # of a service
    _needs: tuple[int, ...] | None = field(default=None, init=False)
    _alternatives: tuple[Edge, ...] | None = field(default=None, init=False)
    _specs: dict[str, JobSpec] | None = field(default=None, init=False)  # by revision
    _shape: ArrayShape | None = field(default=None, init=False)
    _usual_demand: Demand | None = field(default=None, init=False)
    _other_demands: dict[object, Demand] | None = field(default=None, init=False)

    @property
    def spec(self) -> JobSpec:
        return self.template.spec

    @property
    def live(self) -> bool:
        """Whether the broker must keep it in memory."""
        return bool(self.tally.unfinished or self.placements_held or self.kept)

    @property
    def last_number(self) -> int:
        """Of the run of job numbers that it takes."""
        return self.number + max(0, len(self.template.numbered) - 1)

    @property
    def needs(self) -> tuple[int, ...]:
        """The services that it uses."""
        if self._needs is None:
            self._needs = services_among(edges) if (edges := self.template.edges) else ()
        return self._needs

    @property
    def alternatives(self) -> tuple[Edge, ...]:
        if self._alternatives is None:
            self._alternatives = tuple(edge for edge in self.template.edges if edge.alternative)
        return self._alternatives

    @property
    def concerns_services(self) -> bool:
        return bool(self.circumstances.keeps or self.needs or self.template.spec.service)

    @property
    def work(self) -> Work:
        return Work(self.user, self.spec.cwd, self.spec.name)

    @property
    def shape(self) -> ArrayShape | None:
        if self._shape is None and self.template.is_array:
            indices = [index for index in self.jobs if index is not None]
            self._shape = ArrayShape(
                count=len(indices),
                first=min(indices),
                last=max(indices),
                step=self.template.step or 1,
                limit=self.template.relayed_limit,
            )
        return self._shape

    @property
    def keeps(self) -> frozenset[int]:
        return self.circumstances.keeps

    @property
    def shunned(self) -> tuple[GpuExclusion, ...]:
        return self.circumstances.shunned

    def adjust(self, **circumstances: object) -> None:
        """It must be out of the queue."""
        if (adjusted := replace(self.circumstances, **circumstances)) != self.circumstances:
            self.circumstances = adjusted
            self._forget_demands()

    def take(self, template: Template) -> None:
        self.template = template
        self._needs = self._alternatives = self._shape = None
        self._forget_demands()
        if self._specs:
            self._specs = {n: it for n, it in self._specs.items() if n in template.revisions}

    def spec_of(self, job: Job) -> JobSpec:
        """The job itself holds its priority and time limit, and may hold its requirements."""
        template = self.template
        return self._revised(job.revision) if job.revision in template.revisions else template.spec

    def as_it_stands(self, job: Job) -> JobSpec:
        """With those too."""
        needs = asdict(self.requirements_of(job))
        return replace(
            self.spec_of(job), priority=job.priority, time_limit=job.stated_limit, **needs
        )

    def number_of(self, job: Job) -> int | None:
        """Of a batch array's task. As in Slurm, the last has the array's own."""
        if not (indices := self.template.numbered):
            return None
        return self.number + (bisect_left(indices, job.task or 0) + 1) % len(indices)

    def revised_specs(self) -> dict[str, JobSpec]:
        return {name: self._revised(name) for name in self.template.revisions}

    def requirements_of(self, job: Job, spec: JobSpec | None = None) -> Requirements:
        if job.needs:
            return job.needs
        spec = spec or self.spec_of(job)
        if job.variation and job.variation.gpus is not None:
            return Requirements(job.variation.gpus, None, spec.gpu_mem, spec.min_gpu_mem, spec.mem)
        return Requirements(spec.gpus, spec.gpu_fraction, spec.gpu_mem, spec.min_gpu_mem, spec.mem)

    def demand_of(self, job: Job) -> Demand:
        if job.unfit_nodes or (self.spec.upload and job.attempts):
            return self._demand_of(job)
        if (bars := self.circumstances.bars) and str(job.id) in (each.job for each in bars):
            return self._demand_of(job)
        gpus = job.variation.gpus if job.variation else None
        revision = job.revision if self.template.revisions else None
        if gpus is not None or revision or job.needs or job.time_limit != self.spec.time_limit:
            known = self._other_demands = self._other_demands or {}
            key = gpus, revision, job.needs, job.time_limit
            return known.get(key) or known.setdefault(key, self._demand_of(job))
        if self._usual_demand is None:
            self._usual_demand = _shared(self._demand_of(job))
        return self._usual_demand

    def unbarred_demand_of(self, job: Job) -> Demand:
        """For asking whether it can ever run."""
        demand = self.demand_of(job)
        if not self.circumstances.bars:
            return demand
        return demand._replace(unfit_nodes=tuple(job.unfit_nodes.items()))

    def unfinished_demands(self) -> set[Demand]:
        demands = map(self.demand_of, (job for job in self.jobs.values() if not job.ended))
        return set({id(demand): demand for demand in demands}.values())  # one is slow to hash

    def params_of(self, job: Job) -> dict[str, str]:
        params, rest = {}, job.task or 0
        for key, values in reversed(self.template.sweep.items()):
            params[key] = values[rest % len(values)]
            if key not in self.template.paired:
                rest //= len(values)
        return dict(reversed(params.items()))

    def command_of(self, job: Job) -> tuple[str, ...]:
        if job.variation and job.variation.shell_text is not None:
            return (*self.spec.command[:-1], job.variation.shell_text)
        if params := self.params_of(job):
            if self._overflows(params):
                return _OVERFLOWING
            quoting = iter(self.template.quoting)
            return tuple(fill_in(word, params, quoting) for word in self.spec.command)
        return self.spec.command

    def shown_command_of(self, job: Job | None) -> tuple[str, ...]:
        """Without the guards that were added to shell text. Without a job, the template's."""
        command = self.command_of(job) if job else self.spec.command
        typed = (job and job.variation and job.variation.typed_text) or self.spec.typed_text
        if typed is None or command is _OVERFLOWING:
            return command
        params = self.params_of(job) if job else {}
        return (*command[:-1], fill_in(typed, params, iter(self.template.quoting)))

    def name_of(self, job: Job) -> str:
        return fill_in(self.spec_of(job).name, self.params_of(job))

    def edges(self) -> Iterator[Edge]:
        """Its dependencies, with `aftercorr` spelled out for each task."""
        for edge in self.template.edges:
            if edge.kind == "aftercorr":
                yield from (Edge(edge.kind, JobId(edge.target.number, n), n) for n in self.jobs)
            else:
                yield edge

    def held_back_by(self, task: int | None) -> Collection[Job]:
        return self.jobs.values() if task is None else [self.jobs[task]]

    def unmet_for(self, task: int | None) -> Iterator[Edge]:
        for scope in dict.fromkeys([None, task]):
            yield from self.unmet.get(scope, ())

    def blocks(self, job: Job) -> bool:
        """Whether `job` must wait for dependencies. Automatic retries wait only for services."""
        if None not in self.unmet and job.task not in self.unmet:
            return False
        unmet = self.unmet.get(None, ())
        return not job.started or any(Edge("needs", JobId(each)) in unmet for each in self.needs)

    def _forget_demands(self) -> None:
        self._usual_demand = self._other_demands = None

    def _overflows(self, params: dict[str, str]) -> bool:
        """Only what release 0.1 admitted can."""
        longest, words = max(map(len, params.values())), self.spec.command
        if longest * sum(word.count("{") for word in words) <= _MOST_FILLED:
            return False
        return filled_length(words, {key: [it] for key, it in params.items()}) > _MOST_FILLED

    def _revised(self, name: str) -> JobSpec:
        specs = self._specs = self._specs or {}
        if name not in specs:
            specs[name] = revised(self.spec, self.template.revisions[name])
        return specs[name]

    def _demand_of(self, job: Job) -> Demand:
        demand = self.demand_with(job, self.spec_of(job))
        shunned, bars = self.circumstances.shunned, self.circumstances.bars
        if not (shunned or bars or job.unfit_nodes):
            return demand
        barred = {each.node: each.why for each in bars if each.covers(job.id)}
        return demand._replace(
            exclude_gpus=demand.exclude_gpus + shunned,
            unfit_nodes=tuple((barred | job.unfit_nodes).items()),
        )

    def demand_with(self, job: Job, spec: JobSpec) -> Demand:
        """Without the nodes and GPUs that it is kept off for now."""
        needs, circumstances = self.requirements_of(job, spec), self.circumstances
        return Demand(
            user=self.user,
            project=spec.project,
            nodes=spec.nodes or 1,
            gpus=needs.gpus,
            gpu_fraction=needs.gpu_fraction,
            gpu_mem=needs.gpu_mem,
            min_gpu_mem=needs.min_gpu_mem,
            gpu_models=spec.gpu_models,
            exclude_gpus=spec.exclude_gpus,
            cpus=spec.cpus if not needs.gpus or spec.cpus != 1 or "cpus" in spec.stated else 0,
            mem=needs.mem or 0,
            resources=spec.resources,
            time_limit=job.time_limit,
            grace=spec.grace,
            preemptible=spec.preemptible,
            on=nodes_for(job, spec),
            doubted=circumstances.doubted,
            service=self.number if spec.service else None,
            needs=self.needs,
            keeps=circumstances.keeps,
            beside=circumstances.beside,
            name=spec.name if circumstances.is_familiar and needs.gpus else None,
            features=needed_on_a_node(spec, needs.gpus)
            + ((ARRAY_LIMIT,) if self.template.relayed_limit else ()),
        )


@lru_cache(maxsize=4096)
def _shared(demand: Demand) -> Demand:
    """One object for equal demands, which saves memory and comparing them."""
    return demand
