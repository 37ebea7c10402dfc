"""From srun's options, command and surroundings to its request for a step."""

import math
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from taskq.submit.environment import current_umask, working_folder
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.steps import shaping
from taskq_cli.slurm.steps.options import Settings
from taskq_cli.slurm.steps.shaping import number, value_of
from taskq_protocol.messages.steps import Plumbing, Program, StartStep
from taskq_protocol.slurm import amounts
from taskq_protocol.values import rlimits

_KEPT_ALWAYS = ("SLURM", "SRUN_", "TASKQ_")
# Options that tasks find among their variables.
_TOLD = ("cpus-per-task", "ntasks-per-node", "ntasks-per-gpu", "gpus-per-task", "gpus-per-node")
_LIMITS = {
    **dict(zip(("AS", "CORE", "CPU", "DATA", "FSIZE"), "vctdf", strict=True)),
    **dict(zip(("MEMLOCK", "NOFILE", "NPROC", "STACK"), "lnus", strict=True)),
    "ALL": "".join(rlimits.KINDS),
    "TRUE": "".join(rlimits.KINDS),
    "NONE": "",
    "RSS": "",  # which Linux does not enforce
}


def step_request(
    job: int,
    settings: Settings,
    typed: Settings,
    command: list[str],
    variables: dict[str, str],
    plumbing: Plumbing,
    warn: Callable[[str], None],
) -> StartStep:
    shape = shaping.shape_of(settings, typed, warn)
    told = {f"SLURM_{it.upper().replace('-', '_')}": typed[it] for it in _TOLD if it in typed}
    told["SLURM_DISTRIBUTION"] = "cyclic" if shape.distribution == "cyclic" else "block"
    cwd = working_folder(settings.get("chdir"))
    told |= {"PWD": cwd} if "chdir" in settings and "PWD" in variables else {}
    return StartStep(
        job=job,
        shape=shape,
        programs=_several(command) if "multi-prog" in settings else (Program(tuple(command)),),
        name=typed.get("job-name"),
        environment=exported(settings.get("export", "ALL"), variables) | told,
        cwd=cwd,
        umask=current_umask(),
        limits=value_of({"propagate": "ALL"} | settings, "propagate", _limits) or {},
        plumbing=plumbing,
        cpu_binding=shaping.cpu_binding(settings),
        gpu_binding=shaping.gpu_binding(settings, shape),
        keeps_counts="preserve-env" in settings,
        patience=patience_of(settings),
        time_limit=value_of(settings, "time", amounts.seconds_of_limit),
        ends_on_failure=settings.get("kill-on-bad-exit", "0") != "0",
        straggling=value_of(settings, "wait", number) or None,
    )


def from_away(step: StartStep, settings: Settings) -> StartStep:
    """This machine's folders and variables mean nothing on the nodes, as for any job."""
    items = [it for it in _items(settings.get("export", "")) if it.upper() != "ALL"]
    variables = exported(",".join(["TERM", *items]), step.environment)
    variables = {name: it for name, it in variables.items() if name != "TASKQ_HOME"}
    return replace(step, from_away=True, environment=variables, cwd=settings.get("chdir", "."))


def patience_of(settings: Settings) -> int | None:
    return value_of(settings, "immediate", lambda text: 0 if text == "true" else number(text))


def exported(text: str, variables: dict[str, str]) -> dict[str, str]:
    """By `--export`."""
    items = _items(text)
    takes_all = "ALL" in map(str.upper, items)
    found = {
        name: it for name, it in variables.items() if takes_all or name.startswith(_KEPT_ALWAYS)
    }
    for name, equals, value in (item.partition("=") for item in items):
        if equals and name:
            found[name] = value[1:-1] if re.fullmatch(r"""(['"]).*\1""", value) else value
        elif name in variables:
            found[name] = variables[name]
    return found


def _items(text: str) -> list[str]:
    """Quotes keep a comma within a value."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)


def _limits(text: str) -> dict[str, int | None]:
    names = [name.removeprefix("RLIMIT_") for name in text.upper().split(",")]
    if not set(names) <= _LIMITS.keys():
        raise ValueError(text)
    kinds = "".join(_LIMITS[name] for name in names)
    own = {kind: limit.soft for kind, limit in rlimits.limits_of().items() if kind in kinds}
    return {kind: None if soft == math.inf else int(soft) for kind, soft in own.items()}


def _several(command: list[str]) -> tuple[Program, ...]:
    """The file of `--multi-prog`, whose lines are such as `1-3,7 worker --id %o`."""
    programs: list[Program] = []
    text = os.fsdecode(Path(command[0]).read_bytes()).replace("\\\n", "")
    for line in text.splitlines():
        try:
            if words := shlex.split(line, comments=True):
                programs += _of_line(words[0], words[1:], command[1:])
        except ValueError:
            raise Failure(f"{command[0]} has an invalid line: {line}") from None
    return tuple(programs)


def _of_line(ranks: str, words: list[str], more: list[str]) -> list[Program]:
    if not words:
        raise ValueError(ranks)
    if ranks == "*":
        return [Program((*words, *more), offset=0)]
    programs, offset = [], 0
    for first, _, last in (each.partition("-") for each in ranks.split(",")):
        if number(last or first) < number(first):
            raise ValueError(ranks)
        programs.append(Program((*words, *more), number(first), number(last or first), offset))
        offset += number(last or first) - number(first) + 1
    return programs
