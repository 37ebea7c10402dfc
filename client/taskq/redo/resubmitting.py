"""`resubmit`: the request for a new job that is like an old one."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from taskq.connection import Connection
from taskq.redo.amending import from_here, read_amendment
from taskq.redo.recalling import as_typed, has_own_text, recall, runs_in_its_copy
from taskq.submit.arrays import parse_array, throttled
from taskq.submit.command import Command
from taskq.submit.dependencies import DEPENDENCY_KINDS
from taskq.submit.environment import inherited_variables, this_folder
from taskq.submit.options import Texts, flag
from taskq.submit.submission import check_submission, for_its_nodes, for_its_relays
from taskq.values import switch
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.amendments import HOOK, USERS_HOOK, Amendment, amended, is_hooked
from taskq_protocol.messages.requests import Recalled, Submit
from taskq_protocol.messages.specs import ArraySpec, Dependency
from taskq_protocol.messages.uploads import Upload
from taskq_protocol.slurm.refitting import ACT_ONCE, own_fields

if TYPE_CHECKING:
    from taskq_protocol.messages.nodes import NodeInfo
    from taskq_protocol.messages.relays import RelayInfo

_DESCRIBE_GPUS = {"gpus", "gpu_fraction"}


class Resubmission(NamedTuple):
    request: Submit  # if its spec names a snapshot, that is to be copied
    wants_snapshot: bool


def resubmission(
    connection: Connection,
    id: str,
    options: Mapping[str, Any],
    unset: Texts,
    relays: "Callable[[], Sequence[RelayInfo]]",
    nodes: "Callable[[], Sequence[NodeInfo]]",
    prepared: Callable[[Submit, Command | None], Submit],
) -> Resubmission:
    amendment, others = read_amendment(options, unset, "resubmit")
    if maker := next((key for key in ("sweep", "file") if key in others), None):
        raise InvalidInput(f"{flag(maker)} makes other commands", "use `taskq submit`")
    away_home = from_here(connection, amendment)
    recalled = _own_job(connection, id)
    old = replace(recalled.submit, spec=amended(recalled.submit.spec, amendment.changes))
    keeps_snapshot = old.spec.snapshot is not None and not others.keys() & {"snapshot", "upload"}
    is_text_lost = is_hooked(old.spec) and old.spec.command[-1] and old.spec.typed_text is None
    if is_text_lost and not keeps_snapshot:
        raise Refused(f"job {id} is too old to be parted from its snapshot", "submit it anew")

    typed = as_typed(old)
    spec = replace(typed.spec, submitted_from=this_folder(), upload=_upload(id, old, others))
    array = _array(typed.array, amendment, others)
    if switch("--clean-env", others.get("clean_env")):
        spec = replace(spec, away_home=spec.away_home or away_home)
        typed.environment = {} if spec.away_home else inherited_variables(spec.cwd, clean=True)
    if not (keeps_snapshot and spec.script):  # it is read anew, as a node would read it
        spec, array = for_its_relays(spec, array, typed.environment, relays)
    dependencies = _dependencies(id, recalled, amendment)
    is_confined = recalled.submit.spec.gpus and "exclude_gpus" not in amendment.changes
    request = Submit(
        spec=spec,
        environment=typed.environment,
        array=array,
        dependencies=dependencies,
        hold=bool(amendment.hold),
        begin=amendment.begin or None,
        wait_for_node=amendment.wait_for_node,
    )
    if not (has_own_text(old) or (keeps_snapshot and spec.batch)):
        request = _with_its_script(request, nodes, set(others))
    spec = request.spec
    check_submission(spec, request.array, paths_may_come=bool(request.dependencies))
    request.visible_devices = amendment.visible_devices if spec.gpus and not is_confined else None
    request = prepared(request, None if has_own_text(old) else spec.command)
    if keeps_snapshot:
        return Resubmission(_with_snapshot_of(old, request), wants_snapshot=True)
    return Resubmission(request, switch("--snapshot", others.get("snapshot")))


def _with_its_script(
    request: Submit, nodes: "Callable[[], Sequence[NodeInfo]]", named: set[str]
) -> Submit:
    """As it is now. What its #SBATCH lines did to the old request is not done again."""
    settled = [*ACT_ONCE] if request.spec.batch else []
    settled += ["array"] * ("array" in named)
    return for_its_nodes(request, request.environment, nodes, own_fields(request.spec), settled)


def _own_job(connection: Connection, id: str) -> Recalled:
    if (job := next(recall(connection, [id]), None)) is None:
        raise Refused(f"job {id} belongs to another user", "only its owner can resubmit it")
    if job.submit.spec.terminal_host:
        raise Refused(f"job {id} was a shell", "start another with `taskq shell`")
    if runs_in_its_copy(job.submit.spec):
        raise Refused(
            f"job {id} has a snapshot of taskq 0.1.0's, which no other job can take over",
            f"run it again with `taskq retry {id}`, or submit it anew",
        )
    if (batch := job.submit.spec.batch) and batch.made_by != "sbatch":
        raise Refused(f"job {id} only held nodes for {batch.made_by}", f"run {batch.made_by} again")
    return job


def _upload(id: str, old: Submit, others: dict[str, Any]) -> Upload | None:
    """The old job's, unless the work tree is to be sent anew, or not at all."""
    upload = old.spec.upload
    if upload and upload.roots and others.get("snapshot") and "upload" not in others:
        raise InvalidInput(f"job {id} runs in an upload", "for the code as it is now, use --upload")
    if upload and upload.has_payload and "upload" in others:
        raise Refused(f"the upload of job {id} holds its function too", "submit it anew")
    if others.get("upload"):
        return Upload.planned(old.spec.cwd)
    return None if "upload" in others else upload


def _array(old: ArraySpec | None, amendment: Amendment, others: dict[str, Any]) -> ArraySpec | None:
    array, indices = old, others.get("array")
    if "array" in others:
        if old and (old.sweep or old.variations):
            raise InvalidInput(
                "the tasks of a sweep or a task file are not made by --array", "name one, as ID_3"
            )
        array = None if indices is None else parse_array(indices)
        if array and old and not (array.limit or amendment.max_running):
            array = replace(array, limit=old.limit)
    if array and array.variations and amendment.changes.keys() & _DESCRIBE_GPUS:
        array = replace(array, variations=[replace(it, gpus=None) for it in array.variations])
    if amendment.max_running is UNSET:
        return array
    if array and indices is None:
        array = replace(array, limit=None)
    return throttled(array, amendment.max_running, indices) if amendment.max_running else array


def _dependencies(id: str, old: Recalled, amendment: Amendment) -> list[Dependency]:
    """To run without one that failed would be to use whatever it left behind."""
    for kind, why in old.obstacles.items():
        if kind not in amendment.replaced:
            key = next(key for key, each in DEPENDENCY_KINDS.items() if each == kind)
            raise Refused(
                f"job {id} could never start again: {why}",
                f"give {flag(key)} with another job, or --unset {flag(key).lstrip('-')}",
            )
    kept = (each for each in old.submit.dependencies if each.kind not in amendment.replaced)
    return list(dict.fromkeys([*kept, *amendment.dependencies]))


def _with_snapshot_of(old: Submit, request: Submit) -> Submit:
    """Its commands as they were, since the hook that they call is copied too."""
    spec, array, batch = old.spec, request.array, request.spec.batch
    hooks = (HOOK, USERS_HOOK) if is_hooked(spec) else ()
    if array and array.variations and old.array and old.array.variations:
        pairs = zip(old.array.variations, array.variations, strict=True)
        array = replace(array, variations=[replace(it, gpus=new.gpus) for it, new in pairs])
    spec = replace(
        request.spec,
        command=spec.command,
        typed_text=spec.typed_text,
        env=request.spec.env | {name: spec.env[name] for name in hooks if name in spec.env},
        snapshot=spec.snapshot,
        snapshot_commit=spec.snapshot_commit,
        snapshot_dirty=spec.snapshot_dirty,
        batch=batch if spec.batch or not batch else replace(batch, script=None),
    )
    return replace(request, spec=spec, array=array)
