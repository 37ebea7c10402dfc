"""From the options of `submit` to a request that is known to be well formed."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from taskq import values
from taskq.conditions import own_group
from taskq.submit.arrays import parse_array, throttled
from taskq.submit.command import Command, shell_argv, to_argv
from taskq.submit.dependencies import DEPENDENCY_KINDS, depending_on, parse_dependency
from taskq.submit.environment import (
    inherited_variables,
    visible_devices,
    working_folder,
)
from taskq.submit.naming import default_name
from taskq.submit.options import SubmitOptions, flag, read_fields
from taskq.submit.script_file import has_sbatch_lines, refuse_swept_scripts, text_for_nodes
from taskq.submit.submitter import Submitter
from taskq.text import OsText, wire_text
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.bounds import check_job
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import ArraySpec, Dependency, JobSpec
from taskq_protocol.messages.uploads import Upload
from taskq_protocol.values.scripts import script_position

if TYPE_CHECKING:
    from taskq_protocol.messages.nodes import NodeInfo
    from taskq_protocol.messages.relays import RelayInfo

# Their --gpus is not about the job's own.
_PASS_GPUS_ON = ("echo", "printf", "taskq", "sbatch", "srun", "salloc", "ssh")
_IN_SBATCHS_TERMS = {"cwd": "chdir", "dependency": "dependency", "begin": "begin"}


def build_submission(
    command: Command | None,
    options: SubmitOptions,
    inherit: Callable[..., dict[str, str]] = inherited_variables,
    relays: "Callable[[], Sequence[RelayInfo]]" = tuple,
    *,
    follows_drafts: bool = False,
    away_home: str | None = None,
    nodes: "Callable[[], Sequence[NodeInfo]] | None" = None,
    submitter: Submitter | None = None,
) -> Submit:
    """`relays` and `nodes` are asked only if the answer matters.

    Without `nodes`, a script's #SBATCH lines do not count there.
    """
    submitter = submitter or Submitter()
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    fields = read_fields(options) | relay_fields(given)
    max_running = fields.pop("max_running", None)
    fields["cwd"] = working_folder(fields["cwd"]) if "cwd" in fields else submitter.cwd
    fields["submitted_from"] = submitter.folder
    fields["stated"] = tuple(key for key in ("gpus", "cpus", "name") if key in given)
    array: ArraySpec | None
    if "file" in given:
        array = _tasks_in(given["file"], command, given.get("array"))
        argv = shell_argv("")
        fields = {"gpus": 1, "name": _file_name(given["file"])} | fields
    elif command is None:
        raise InvalidInput("there is no command to run", "give one, or a task file with --file")
    else:
        array = parse_array(given["array"]) if "array" in given else None
        argv = to_argv(command)
        if not all(map(str.isascii, argv)):
            from taskq.submit.pasted import refuse_pasted

            refuse_pasted(argv)
        fields = {"name": default_name(argv)} | fields
    if given.get("sweep") or given.get("sweep") == "":
        from taskq.submit.sweeps import parse_sweep

        if array is not None:
            raise InvalidInput("--sweep makes an array of its own", "leave out --array and --file")
        labels = [str(fields["name"]), str(fields.get("output"))]
        array = parse_sweep(given["sweep"], argv, labels, here=not given.get("on"))
    shell: dict[str, Any] = {"umask": submitter.umask, "away_home": away_home}
    if not away_home:
        shell |= {"group": own_group(), "conditions": submitter.conditions}
    if fields.get("wants_upload"):
        fields["upload"] = Upload.planned(str(fields["cwd"]))
    spec = JobSpec(command=argv, **_those_of(JobSpec, shell | fields))
    if spec.retry_delay is not None and "retries" not in given:
        raise InvalidInput("--retry-delay is the pause before a retry", "add --retries N")
    clean = fields.get("clean_env", False)
    variables: Mapping[str, str] = {} if clean or away_home else os.environ
    spec, array = for_its_relays(spec, array, variables, relays)
    request = Submit(
        spec=spec,
        environment={} if away_home else inherit(spec.cwd, clean=clean),
        array=array,
        dependencies=given_dependencies(given),
        **_those_of(Submit, fields),
    )
    if nodes and not isinstance(command, str | None):
        own = {name: it for name, it in fields.items() if name != "gpus" or name in given}
        settled = [name for key, name in _IN_SBATCHS_TERMS.items() if given.get(key)]
        request = for_its_nodes(request, variables, nodes, own, settled)
    if "gpus" not in fields and not given.get("on") and not request.spec.gpus:
        _refuse_late_gpus(argv)
    if max_running:
        request.array = throttled(request.array, max_running, given.get("array"))
    paths_may_come = bool(request.dependencies) or follows_drafts
    check_submission(request.spec, request.array, paths_may_come=paths_may_come)
    if (request.spec.gpus or "file" in given) and not away_home:
        request.visible_devices = visible_devices()
    return request


def for_its_nodes(
    request: Submit,
    variables: Mapping[str, str],
    nodes: "Callable[[], Sequence[NodeInfo]]",
    own: Mapping[str, Any],
    settled: Collection[str],
) -> Submit:
    """A batch job, if its script has #SBATCH lines. `slurm/translation.py` has the last two."""
    spec = request.spec
    position = script_position(spec.command)
    if spec.batch:
        position = len(spec.command) - 1 - spec.batch.arguments
    elif request.array and request.array.sweep and (not spec.on or "local" in spec.on):
        refuse_swept_scripts(spec, position, request.array)
    variables = {**variables, **spec.env} if spec.env else variables
    text = text_for_nodes(spec, position, variables.get("PATH", ""))
    if not (text and spec.batch.from_file if spec.batch else has_sbatch_lines(text)):
        return request
    from taskq.submit.slurm.scripts import with_script

    return with_script(request, text, variables, nodes, own, settled)


def for_its_relays(
    spec: JobSpec,
    array: ArraySpec | None,
    variables: Mapping[str, str],
    relays: "Callable[[], Sequence[RelayInfo]]",
) -> tuple[JobSpec, ArraySpec | None]:
    if not set(spec.on) - {"local"}:
        return spec, array
    from taskq.submit.relay_scripts import with_relays_script

    return with_relays_script(spec, array, variables, relays)


def check_submission(spec: JobSpec, array: ArraySpec | None, *, paths_may_come: bool) -> None:
    """For a job that is changed, too."""
    check_job(spec, array)
    _check_placeholders(spec, array)
    if spec.image or spec.mount:
        from taskq.submit.container import check_container

        check_container(spec, has_dependencies=paths_may_come)


def _those_of(struct: type[JobSpec | Submit], fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in struct.__struct_fields__}


def relay_fields(given: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if given.get("option") or "options" in given:
        from taskq.relay_options.expanding import with_variables
        from taskq.relay_options.gathering import gather_options

        options = gather_options(given.get("options"), given.get("option"))
        fields["options"] = with_variables(options, here=False)
    return fields


def _tasks_in(file: OsText, command: Command | None, array: object) -> ArraySpec:
    from taskq.submit.task_file import read_task_file

    if command is not None:
        raise InvalidInput("--file holds the commands, so no other can be given")
    if array is not None:
        raise InvalidInput("--file makes an array of its own", "leave out --array")
    return read_task_file(values.path("--file", file).encode(errors="surrogateescape"))


def _file_name(file: OsText) -> str:
    name = os.path.basename(wire_text("--file", file))
    return "tasks" if name == "-" else name


def given_dependencies(given: dict[str, Any]) -> list[Dependency]:
    found = [
        dependency
        for key, kind in DEPENDENCY_KINDS.items()
        if key in given
        for dependency in depending_on(flag(key), kind, given[key])
    ]
    if "dependency" in given:
        found += parse_dependency(given["dependency"])
    if len(found) > limits.DEPENDENCIES_A_JOB:
        raise InvalidInput(
            f"a job can have at most {limits.DEPENDENCIES_A_JOB:,} dependencies",
            "depend on a whole array instead",
        )
    return list(dict.fromkeys(found))


def _check_placeholders(spec: JobSpec, array: ArraySpec | None) -> None:
    texts = [*spec.command, *spec.env.values(), *spec.options.values(), spec.cwd, spec.output or ""]
    if any(mark in text for text in texts for mark in "${\uff5b"):
        from taskq.submit.output_path import refuse_unknown_placeholders
        from taskq.submit.unreplaced import refuse_unreplaced

        refuse_unknown_placeholders(spec.output or "", spec.cwd, array.sweep if array else ())
        refuse_unreplaced(spec, array)


def _refuse_late_gpus(argv: tuple[str, ...]) -> None:
    """Whether it is taskq's option or the program's, the job would have no GPU to use."""
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        if os.path.basename(word) in _PASS_GPUS_ON:
            return
        option, equals, value = word.partition("=")
        count = value if equals else following
        if option == "--gpus" and re.fullmatch(r"[1-9]\d*|0?\.\d+", count):
            raise InvalidInput(
                f"--gpus {count} comes after the program, which gets it, so the job has no GPU",
                f"put --gpus {count} before the program, or --gpus 0 if it needs none",
            )
