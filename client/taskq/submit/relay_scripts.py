"""Taking a job for Slurm or Grid Engine as sbatch or qsub would: script, name and array."""

import os
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from taskq.submit.directives import Directives, for_gridengine, for_slurm
from taskq.submit.script_file import ScriptFile, has_sbatch_lines, named_script
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.relays import RelayInfo
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from taskq_protocol.values.units import format_size

_BATCH_KINDS = ("slurm", "pyslurm", "gridengine")
_VARIABLES = {"SBATCH_ARRAY_INX", "SBATCH_JOB_NAME"}


def with_relays_script(
    spec: JobSpec,
    array: ArraySpec | None,
    inherited: Mapping[str, str],
    list_relays: Callable[[], Sequence[RelayInfo]],
) -> tuple[JobSpec, ArraySpec | None]:
    """They stay as they are unless `spec.on` names such a relay."""
    script = named_script(spec, spec.env.get("PATH", inherited.get("PATH", os.defpath)))
    if not script and not any(name in inherited or name in spec.env for name in _VARIABLES):
        return spec, array
    if not (relays := _batch_relays(spec.on, listed := list_relays())):
        return spec, array

    asked = dict.fromkeys(spec.on, Directives())
    try:
        if script and has_sbatch_lines(script.text):
            nodes = asked.keys() - {relay.name for relay in listed}
            asked |= {name: for_slurm(script.text, inherited, {}) for name in nodes}
        asked |= {relay.name: _directives(relay, script, spec, inherited) for relay in relays}
        array = _array(array, asked)
    except (InvalidInput, Refused) as error:
        where = f"{script.name}: " if script else ""
        raise InvalidInput(where + error.message, error.hint) from None
    if "name" not in spec.stated and (names := [it.name for it in asked.values() if it.name]):
        spec = replace(spec, name=names[0][: limits.NAME_LENGTH])
    if script and _is_kept(script, array, relays, any(it.in_script for it in asked.values())):
        spec = replace(spec, script=script.text.decode(errors="surrogateescape"))
    return spec, array


def _batch_relays(names: Sequence[str], relays: Sequence[RelayInfo]) -> list[RelayInfo]:
    """One's own hides a shared one of the same name."""
    visible = {it.name: it for it in sorted(relays, key=lambda it: not it.shared)}
    return [it for it in visible.values() if it.name in names and it.kind in _BATCH_KINDS]


def _directives(
    relay: RelayInfo, script: ScriptFile | None, spec: JobSpec, inherited: Mapping[str, str]
) -> Directives:
    text = script.text if script else b""
    if relay.kind == "gridengine":
        return for_gridengine(text)
    return for_slurm(text, spec.env if relay.ssh else {**inherited, **spec.env}, spec.options)


def _array(given: ArraySpec | None, asked: Mapping[str, Directives]) -> ArraySpec | None:
    """`asked` is by target. A task elsewhere would not be told its index in the same way."""
    asking = next((target for target, it in asked.items() if it.array_option), None)
    if given:
        if asking and (given.sweep or given.variations):
            raise InvalidInput(
                f"{'--sweep' if given.sweep else '--file'} makes an array of its own, "
                f"and so does {asked[asking].array_option}",
                "leave one of them out",
            )
        at_once = min((it.qsub_limit for it in asked.values() if it.qsub_limit), default=None)
        return replace(given, limit=given.limit or at_once)
    if asking is None:
        return None
    array = asked[asking].array()
    for target, directives in asked.items():
        if directives.array() != array:
            raise InvalidInput(
                f"{asked[asking].array_option} makes an array on {asking}, but not on {target}",
                f"use --on {asking}; or give --array, and have the tasks read TASKQ_ARRAY_INDEX",
            )
    return array


def _is_kept(
    script: ScriptFile, array: ArraySpec | None, relays: Sequence[RelayInfo], has_directives: bool
) -> bool:
    """Without directives it may be a mere program, which can run from where it is."""
    held = min(len(array.indices), sum(relay.max_jobs for relay in relays)) if array else 1
    most = min(limits.BATCH_SCRIPT_BYTES, limits.BATCH_SCRIPTS_BYTES // held)
    fits = len(script.text) <= most
    if has_directives and not fits:
        many = f" of which relays hold {held:,} tasks" if most < limits.BATCH_SCRIPT_BYTES else ""
        raise InvalidInput(
            f"{script.name} is larger than {format_size(most)}, the limit for a batch script{many}",
            "move the bulk of it to a file that it reads or runs",
        )
    return has_directives or (script.is_shell and fits and not script.is_installed)
