"""`update`. Options that name files or relays get the checks that only a client can make."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from taskq.connection import Connection
from taskq.latest import Latest
from taskq.redo.amending import from_here, read_amendment
from taskq.redo.recalling import as_typed, has_own_text, recall, runs_in_its_copy
from taskq.submit.options import OPTIONS, Texts, flag
from taskq.submit.script_file import has_sbatch_lines
from taskq.submit.submission import check_submission, for_its_relays
from taskq.submit.vetting import Vetting
from taskq.values import blaming
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.amendments import (
    SHELL_FUNCTIONS,
    Amendment,
    Changes,
    amended,
    difference,
)
from taskq_protocol.messages.requests import Submit, Update
from taskq_protocol.messages.specs import JobSpec

if TYPE_CHECKING:
    from taskq_protocol.messages.relays import RelayInfo

    Relays = Callable[[], Sequence[RelayInfo]]

# What its command finds depends on these.
_SURROUNDINGS = {"on", "cwd", "image", "mount", "input", "stdin"}
_CHECKED_HERE = _SURROUNDINGS | {"env", "options", "output"}


def update_request(
    connection: Connection,
    ids: list[str],
    options: Mapping[str, Any],
    unset: Texts,
    relays: "Relays",
) -> Update:
    amendment, fixed = read_amendment(options, unset, "update")
    if fixed:
        key = min(fixed)
        raise InvalidInput(
            f"{flag(key)} cannot change: {OPTIONS[key].fixed}",
            "make a new job, with `taskq resubmit` or `taskq submit`",
        )
    rest = replace(amendment, visible_devices=None, wait_for_node=False)
    if rest == Amendment():
        raise InvalidInput("there is nothing to change", "give an option of `taskq submit`")
    limit = amendment.changes.get("time_limit")
    if limit and rest == Amendment(changes={"time_limit": limit}):  # any broker can do that
        return Update(ids=ids, time_limit=limit)
    from_here(connection, amendment)
    latest = Latest(connection)
    amendment.dependencies = latest.dependencies(amendment.dependencies)
    request = Update(ids=latest.ids(ids), amendment=amendment)
    connection.require_features([request])
    if amendment.changes.keys() & _CHECKED_HERE or amendment.dependencies:
        _prepare(connection, request.ids, amendment, relays)
    return request


def _prepare(
    connection: Connection, ids: list[str], amendment: Amendment, relays: "Relays"
) -> None:
    """Adds what follows from the changes for each job, and tells the jobs' snapshots of them."""
    frozen = []
    for job in recall(connection, ids):
        with blaming(f"job {job.number}"):
            if derived := _derived(job.submit, amendment, relays):
                amendment.derived[str(job.number)] = derived
        if (spec := job.submit.spec).snapshot and not runs_in_its_copy(spec):
            frozen.append(spec)
    for spec in frozen:
        from taskq.snapshot.reusing import note_changes

        note_changes(spec, amendment.changes.get("output"), amendment.dependencies)


def _derived(old: Submit, amendment: Amendment, relays: "Relays") -> Changes:
    changes = amendment.changes
    if old.spec.snapshot and changes.get("cwd", old.spec.cwd) != old.spec.cwd:
        raise InvalidInput("its snapshot is found from its folder", "use `taskq resubmit --cwd`")
    if not changes.keys() & _CHECKED_HERE:
        return {}
    typed = as_typed(replace(old, spec=amended(old.spec, changes)))
    spec, array = typed.spec, typed.array
    if "on" in changes:
        spec = _moved(spec, old.environment, relays)
    if "on" in changes and spec.script is None:
        spec, array = for_its_relays(spec, array, old.environment, relays)
        if array != typed.array:
            raise InvalidInput("its script asks for another array", "use `taskq resubmit --on`")
    waits = bool(old.dependencies or amendment.dependencies)
    check_submission(spec, array, paths_may_come=waits or not changes.keys() & _SURROUNDINGS)
    if changes.keys() & _SURROUNDINGS:
        on = set(spec.on)
        vetting = Vetting(typed, lambda: bool(on) and on <= {relay.name for relay in relays()})
        vetting.check(is_text=has_own_text(old))
    derived = {name: it for name, it in difference(spec, typed.spec).items() if name != "name"}
    if changes.get("image") and SHELL_FUNCTIONS in old.spec.env:
        from taskq.bash.guarding import FOR_ANY_SHELL

        if (variables := changes.get("env", {})) is None:
            raise InvalidInput("--image and --unset env cannot go together", "give one at a time")
        derived["env"] = variables | {SHELL_FUNCTIONS: FOR_ANY_SHELL}
    return derived


def _moved(spec: JobSpec, variables: Mapping[str, str], relays: "Relays") -> JobSpec:
    """A batch job takes its script to a relay, if nothing made of that would stand in the way."""
    if not (spec.batch or has_sbatch_lines((spec.script or "").encode(errors="surrogateescape"))):
        return spec
    from taskq.submit.slurm.scripts import suits_a_relay

    on, names = set(spec.on or ["local"]), {relay.name for relay in relays()}
    is_new_to_relays = bool(on & names) and spec.script is None
    if not (is_new_to_relays if spec.batch else on - names):
        return spec
    if not (spec.batch and suits_a_relay(spec.batch, variables)):
        raise InvalidInput(
            "its #SBATCH lines must be read anew to go there", "use `taskq resubmit --on`"
        )
    return replace(spec, script=spec.batch.script)
