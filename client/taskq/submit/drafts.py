"""Many jobs in one request, which carries their environment once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, Unpack, cast

from msgspec.structs import replace

from taskq.bounded import at_most
from taskq.connection import Connection
from taskq.snapshot.taking import snapshotted
from taskq.submit.command import Command
from taskq.submit.dependencies import DEPENDENCY_KINDS
from taskq.submit.env_option import read_variables
from taskq.submit.environment import inherited_variables
from taskq.submit.options import SubmitOptions
from taskq.submit.submission import build_submission
from taskq.submit.submitter import Submitter
from taskq.upload.sending import Parcel
from taskq.values import blaming, one_or_many
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.relays import RelayInfo
from taskq_protocol.messages.requests import BatchEntry, Submit, SubmitMany
from taskq_protocol.messages.specs import DependencyKind


class Draft:
    """A job for `Client.submit_many`, with the arguments of `Client.submit`.

    Later drafts can depend on it, as in `Draft("python train.py", after=prepare)`.
    """

    def __init__(self, command: Command | None = None, **options: Unpack[SubmitOptions]) -> None:
        self.command = command
        self.options = _reusable(options)
        self.submitted_as: str | None = None

    @property
    def id(self) -> str:
        """The id that it got when it was last submitted."""
        if self.submitted_as is None:
            raise InvalidInput(
                f"{self} has not been submitted", "put it earlier in the same submit_many"
            )
        return self.submitted_as

    def __repr__(self) -> str:
        return f"<Draft {self.options.get('name') or self.command!r:.60}>"


Drafted = Draft | Command | Mapping[str, Any]


def to_drafts(jobs: Iterable[Drafted]) -> list[Draft]:
    if isinstance(jobs, str | bytes | Mapping) or not isinstance(jobs, Iterable):
        raise InvalidInput("submit_many takes a list of jobs", "use submit for one")
    drafts = list(map(_to_draft, islice(jobs, limits.SUBMISSIONS_A_REQUEST + 1)))
    if len(drafts) > limits.SUBMISSIONS_A_REQUEST:
        raise InvalidInput(
            f"one request can hold {limits.SUBMISSIONS_A_REQUEST:,} jobs",
            "submit them in parts, or as an array",
        )
    return drafts


@contextmanager
def in_one_request(
    drafts: list[Draft],
    shared: SubmitOptions,
    prepare: Callable[[Submit, Command | None], Submit],
    relays: Callable[[], Sequence[RelayInfo]] = tuple,
    away_home: str | None = None,
    nodes: Callable[[], Sequence[NodeInfo]] | None = None,
) -> Iterator[SubmitMany]:
    """The request. Snapshots that were taken for it go again if it is refused."""
    request = SubmitMany(environments=[], entries=[])
    defaults = _reusable(shared)
    positions: dict[Draft, int] = {}
    submitter = Submitter()
    environments: dict[bool | None, int] = {}  # by whether it is clean, or None if it is empty
    with ExitStack() as snapshots:
        for position, draft in enumerate(drafts):
            with blaming(f"jobs[{position}]"):
                options = _combined(defaults, draft.options)
                earlier = _take_drafts(options, positions)
                given = cast(SubmitOptions, options)
                submit = build_submission(
                    draft.command,
                    given,
                    _own_part,
                    relays,
                    follows_drafts=bool(earlier),
                    away_home=away_home,
                    nodes=nodes,
                    submitter=submitter,
                )
                submit = prepare(submit, draft.command)
                is_empty = away_home or _chooses_its_variables(submit)
                clean = None if is_empty else bool(options.get("clean_env"))
                if clean not in environments:
                    environments[clean] = len(request.environments)
                    own = {} if clean is None else inherited_variables(submit.spec.cwd, clean=clean)
                    request.environments.append(own)
                if options.get("snapshot") and not options.get("upload"):
                    inherited = request.environments[environments[clean]]
                    before = [request.entries[at].submit for _, at in earlier]
                    submit = snapshots.enter_context(_snapshotted(submit, inherited, before))
            request.entries.append(BatchEntry(submit, environments[clean], earlier))
            positions[draft] = position
        yield request


def _chooses_its_variables(submit: Submit) -> bool:
    if submit.spec.batch is None:
        return False
    from taskq.submit.slurm.exports import passes_all

    return not passes_all(submit.spec.batch.options.get("export", "ALL"))


def upload_trees(
    connection: Connection,
    request: SubmitMany,
    drafts: list[Draft],
    shared: SubmitOptions,
) -> None:
    """For the drafts that ask for it. A folder's is read once, however many they are."""
    parcels: dict[str, Parcel] = {}
    for draft, entry in zip(drafts, request.entries, strict=True):
        if draft.options.get("upload", shared.get("upload")):
            if (folder := entry.submit.spec.cwd) not in parcels:
                parcel = parcels[folder] = Parcel(folder)
                parcel.store(connection, parcel.attached_to(entry.submit))
            entry.submit = parcels[folder].attached_to(entry.submit)


@contextmanager
def _snapshotted(
    submit: Submit, inherited: dict[str, str], before: list[Submit]
) -> Iterator[Submit]:
    whole = replace(submit, environment=inherited | submit.environment)
    with snapshotted(whole, before) as frozen:
        yield replace(frozen, environment=dict(frozen.environment.items() - inherited.items()))


def _to_draft(job: Drafted) -> Draft:
    if isinstance(job, Draft):
        return job
    return Draft(**job) if isinstance(job, Mapping) else Draft(job)


def _reusable(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: list(_items(value)) if isinstance(value, Iterator) else value
        for key, value in options.items()
        if value is not None
    }


def _combined(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    options = shared | own
    for key in shared.keys() & own.keys():
        if key == "env":
            options[key] = read_variables("--env", shared[key]) | read_variables("--env", own[key])
        elif key == "dependency" or key in DEPENDENCY_KINDS:
            options[key] = [*_items(shared[key]), *_items(own[key])]
    return options


def _take_drafts(
    options: dict[str, Any], positions: dict[Draft, int]
) -> list[tuple[DependencyKind, int]]:
    """Removes the dependencies on drafts of this request, which have no ids yet."""
    earlier = []
    for key, kind in DEPENDENCY_KINDS.items():
        if key not in options:
            continue
        others = []
        for target in _items(options[key]):
            if isinstance(target, Draft) and target in positions:
                earlier.append((kind, positions[target]))
            else:
                others.append(target)
        options[key] = others
    return earlier


def _items(value: object) -> Iterable[object]:
    return at_most(limits.JOBS_A_REQUEST, one_or_many(value), "values for one option")


def _own_part(cwd: str, *, clean: bool) -> dict[str, str]:
    return {} if clean else {"PWD": cwd}
