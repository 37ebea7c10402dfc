"""`taskq submit train.sh`, where the script has #SBATCH lines and the job may run on nodes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from taskq.submit.slurm.exports import passes_all
from taskq.submit.slurm.translation import directives_of, options_of, translated
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.requests import Submit
from taskq_protocol.slurm.refitting import ACT_ONCE, without_batch
from taskq_protocol.slurm.sbatch import Sbatch
from taskq_protocol.slurm.variables import sbatch_variables, yielding_to
from taskq_protocol.values.scripts import script_position
from taskq_protocol.values.units import format_size

_INSTEAD = {"wait": "use `taskq run`", "test-only": "use --dry-run"}
# In a job that names a relay too, these are taken to speak of that relay's site.
_OF_A_SITE = {
    *("partition", "nodelist", "nodefile", "exclude", "constraint", "licenses", "reservation"),
    *("clusters", "mail-type", "nice"),
}
_TASKQS_OWN = {"chdir": "--cwd", "export": "--clean-env and --env"}


def with_script(
    request: Submit,
    text: bytes,
    variables: Mapping[str, str],
    nodes: Callable[[], Sequence[NodeInfo]],
    own: Mapping[str, Any],
    settled: Collection[str],
) -> Submit:
    """If it is made from a batch job, what that had from its script's earlier text is replaced."""
    earlier, spec, listed = request.spec.batch, without_batch(request.spec), nodes()
    given = {name: it for name, it in sbatch_variables(variables).items() if name != "wait"}
    arguments = len(spec.command) - 1 - script_position(spec.command)
    batch = earlier or Batch(given=given, arguments=arguments, from_file=True)
    name, request = spec.command[-1 - batch.arguments], replace(request, spec=spec)
    relays = {node.name for node in listed if node.kind != "local"} & set(spec.on)
    if spec.on and relays == set(spec.on):
        for option in batch.given.keys() - given.keys():
            raise InvalidInput(
                f"a relay would not get the --{option} that sbatch was given",
                f"use `taskq submit --on {spec.on[0]}`, with --option",
            )
        return request
    if len(text) > limits.BATCH_SCRIPT_BYTES:
        raise InvalidInput(
            f"{name} is larger than {format_size(limits.BATCH_SCRIPT_BYTES)}, "
            "the limit for a batch script",
            "move the bulk of it to a file that it reads or runs",
        )
    # The kernel would not see a #! behind a byte order mark.
    batch = replace(batch, script=text.decode("utf-8-sig", "surrogateescape"))
    try:
        if not earlier:
            batch = replace(batch, given=yielding_to(given, directives_of(batch)))
        options = options_of(batch)
        for option in () if earlier else options.keys() & _INSTEAD.keys():
            raise InvalidInput(f"only sbatch itself takes --{option}", _INSTEAD[option])
        if relays:
            options = _beside_a_relay(options, settled, min(relays))
        request = translated(request, batch, options, listed, own, settled)
    except (InvalidInput, Refused) as error:
        raise InvalidInput(f"{name}: {error.message}", error.hint) from None
    if relays:  # a GPU's type, too, is a name of that site's
        return replace(request, spec=replace(request.spec, gpu_models=own.get("gpu_models", ())))
    return replace(request, spec=replace(request.spec, script=None))


def suits_a_relay(batch: Batch, variables: Mapping[str, str]) -> bool:
    """Whether a job that was made for nodes would ask the same there, by its script alone."""
    is_particular = batch.asked and (batch.asked.gpu_models or batch.asked.resources)
    is_all_in_it = batch.from_file and batch.given.keys() <= sbatch_variables(variables).keys()
    return is_all_in_it and not is_particular and not _acting_once(batch.options)


def _acting_once(options: Sbatch) -> list[str]:
    given = (name for name in ACT_ONCE if name in options)
    return [name for name in given if name != "export" or not passes_all(options[name])]


def _beside_a_relay(options: Sbatch, settled: Collection[str], relay: str) -> Sbatch:
    for name in _acting_once(options):
        if name not in settled:
            raise InvalidInput(
                f"--{name} would be obeyed twice on {relay}: by taskq, and by its scheduler",
                f"use --on {relay} or --on local; or take it out, "
                f"and give taskq's {_TASKQS_OWN.get(name, f'--{name}')}",
            )
    return {name: value for name, value in options.items() if name not in _OF_A_SITE}
