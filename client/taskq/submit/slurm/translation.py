"""Making a batch job of a request, by sbatch's options."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import asdict, replace

from taskq.submit.dependencies import parse_dependency
from taskq.submit.directives import sbatch_array
from taskq.submit.environment import working_folder
from taskq.submit.slurm import exports, mail, timing
from taskq.submit.slurm.counts import read_counts
from taskq.submit.slurm.hosts import ANY_NODE, Hosts, hosts_for
from taskq.submit.slurm.partitions import machines
from taskq.submit.slurm.refusals import malformed, unmet, unsupported
from taskq.submit.slurm.shapes import Shape, shape_for
from taskq.submit.slurm.support import check_support
from taskq.submit.slurm.tasks import gpus_per_task, slurm_variables
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.batch import Asked, Batch
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from taskq_protocol.slurm.directives import MEMORY, sbatch_directives
from taskq_protocol.slurm.sbatch import Sbatch, in_effect, overlaid

_LONGEST_PATH = 4096
_FOR_A_SHELL = re.compile(r"(~[^/]*|.*?\$[{(A-Za-z_][^/]*)/")


def directives_of(batch: Batch) -> Sbatch:
    script = (batch.script or "").encode(errors="surrogateescape")
    return sbatch_directives(script, ignore_pbs=batch.given.get("ignore-pbs") == "true")


def options_of(batch: Batch) -> Sbatch:
    """The script's, and over them those that were given."""
    options = in_effect(overlaid(directives_of(batch), batch.given))
    if sum(name in options for name in MEMORY) > 1:
        raise InvalidInput("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive")
    return options


def translated(
    request: Submit,
    batch: Batch,
    options: Sbatch,
    nodes: Sequence[NodeInfo],
    own: Mapping[str, Any],
    settled: Collection[str] = (),
) -> Submit:
    """`batch` has only the script so far.

    `own` are the job's fields that taskq's options have set, which win. `settled` are those of
    sbatch's options in `ACT_ONCE`, and `array`, which the request needs no more.
    """
    check_support(options)
    spec = _with_fields(request.spec, batch, options, nodes, own)
    pending = {name: value for name, value in options.items() if name not in settled}
    request = replace(request, spec=spec, array=_array(request.array, pending.get("array")))
    if "chdir" in pending:
        request.spec = _in_folder(spec, pending["chdir"])
    if not spec.output:
        _check_folders(request.spec.cwd, options)
    if "export" in pending:
        _export(request, pending["export"])
    if "dependency" in pending:
        _depend(request, pending["dependency"])
    request.begin = request.begin or timing.begin(pending)
    request.hold = request.hold or "hold" in pending
    return request


def _with_fields(
    spec: JobSpec, batch: Batch, options: Sbatch, nodes: Sequence[NodeInfo], own: Mapping[str, Any]
) -> JobSpec:
    counts, limit = read_counts(options), timing.time_limit(options)
    if spec.gpus and not counts.has_gpus:  # as --gpu-model implies
        own = {"gpus": spec.gpus, **own}
    warning = timing.forewarning(options, own.get("time_limit", limit))
    hosts = hosts_for(options, nodes, own.get("on", ()))
    prefers_many = "spread-job" in options or bool(counts.nodes and "use-min-nodes" not in options)
    shape = shape_for(counts, hosts, own, prefers_many=prefers_many)
    if max(shape.tasks[0], counts.cpus_per_task) > limits.TASKS_A_NODE:
        raise unmet(f"a node runs at most {limits.TASKS_A_NODE:,} tasks, or CPUs of one")
    if shape.tasks[1:] and options.get("no-kill", "off").lower() not in ("off", "no"):
        raise unsupported("--no-kill on several nodes, since a job fails with any of them")
    resources = counts.resources | ({hosts.tag: 1} if hosts.tag else {})
    on = _on(hosts, shape, own.get("on", ()), nodes)
    asked = Asked(
        nodes=len(shape.tasks) if len(shape.tasks) > 1 and "nodes" not in own else None,
        **shape.asked._asdict(),
        gpu_models=(counts.gpu_type,) if counts.gpu_type and shape.share.gpus else (),
        resources=tuple(sorted(resources.items())),
        on=() if own.get("on") else on,
        time_limit=limit,
        signal=warning.signal,
        priority=timing.priority(options),
    )
    folder = batch.variables.get("SLURM_SUBMIT_DIR", spec.cwd)
    batch = replace(
        batch,
        tasks=shape.tasks,
        cpus_per_task=counts.cpus_per_task or None,
        gpus_per_task=gpus_per_task(options, counts),
        output=_file(options, "output"),
        error=_file(options, "error"),
        input=None if spec.input or spec.stdin is not None else _file(options, "input"),
        open_mode=_open_mode(options),
        signal_to=None if "signal" in own else warning.to,
        requeueable=batch.made_by == "sbatch" and "no-requeue" not in options,
        partition=hosts.partition,
        options=options,
        variables=slurm_variables(options, counts, shape, folder),
        asked=asked,
    )
    fields = asdict(asked) | {name: own[name] for name in Asked.__struct_fields__ if name in own}
    fields |= shape.share._asdict()
    fields |= {"on": on, "resources": tuple(sorted((resources | dict(spec.resources)).items()))}
    if "name" not in spec.stated and "job-name" in options:
        fields["name"] = options["job-name"][: limits.NAME_LENGTH]
    if spec.conditions and options.get("propagate", "").upper() == "NONE":
        fields["conditions"] = replace(spec.conditions, limits=None)
    return replace(spec, batch=batch, notify_on=spec.notify_on or mail.occasions(options), **fields)


def _on(
    hosts: Hosts, shape: Shape, given: Sequence[str], nodes: Sequence[NodeInfo]
) -> tuple[str, ...]:
    """Relays, and the order of taskq's own --on, are kept."""
    able = [node.name for node in shape.alike or hosts.nodes]
    if not hosts.is_chosen and len(able) == len(hosts.nodes):
        return tuple(given)
    passed_over = {node.name for node in machines(nodes)} - set(able)
    named = (
        each for name in given or [ANY_NODE] for each in (able if name == ANY_NODE else [name])
    )
    return tuple(dict.fromkeys(name for name in named if name not in passed_over))


def _file(options: Sbatch, name: str) -> str | None:
    pattern = options.get(name)
    if pattern and (len(pattern) > _LONGEST_PATH or "\0" in pattern):
        raise malformed(name, pattern, "a file's path")
    return os.devnull if pattern and pattern.lower() == "none" else pattern


def _check_folders(cwd: str, options: Sbatch) -> None:
    """Missing folders are made, but one named `~` or `$HOME` is a trap for whoever deletes it."""
    for name in ("output", "error"):
        found = _FOR_A_SHELL.match(options.get(name, ""))
        if found and not os.path.isdir(os.path.join(cwd, found[1])):
            raise InvalidInput(
                f"--{name}={options[name]}: as in Slurm, ~ and variables are not expanded there",
                "write the path out; %u is your user name",
            )


def _open_mode(options: Sbatch) -> Literal["append", "truncate"] | None:
    match options.get("open-mode", "")[:1].lower():
        case "":
            return None
        case "a":
            return "append"
        case "t":
            return "truncate"
    raise malformed("open-mode", options["open-mode"], "append or truncate")


def _array(given: ArraySpec | None, text: str | None) -> ArraySpec | None:
    if text and given and given.sweep:
        raise InvalidInput(
            f"--sweep makes an array of its own, and so does --array={text}",
            "leave one of them out",
        )
    try:
        return given or (sbatch_array(text) if text else None)
    except InvalidInput as error:
        raise unmet(error.message, error.hint, "Invalid job array specification") from None


def _in_folder(spec: JobSpec, folder: str) -> JobSpec:
    """Its command must still lead to the script."""
    assert spec.batch is not None
    command, at = list(spec.command), -1 - spec.batch.arguments
    if spec.batch.from_file:
        command[at] = working_folder(os.path.join(spec.cwd, command[at]))
    cwd = working_folder(os.path.join(spec.cwd, folder))
    return replace(spec, command=tuple(command), cwd=cwd)


def _export(request: Submit, text: str) -> None:
    spec = request.spec
    assert spec.batch is not None
    request.environment = exports.exported(text, request.environment, is_away=bool(spec.away_home))
    request.spec = replace(spec, batch=replace(spec.batch, login=exports.wants_a_login(text)))


def _depend(request: Submit, text: str) -> None:
    try:
        found = parse_dependency(text)
    except InvalidInput as error:
        raise unmet(error.message, error.hint, "Job dependency problem") from None
    request.dependencies = list(dict.fromkeys([*request.dependencies, *found]))
