"""The options of a job. Each is declared here alone, for Python and for every command."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict

from taskq import values
from taskq.selection import Ids
from taskq.submit import hardware, option_readers
from taskq.submit.env_option import read_variables
from taskq.submit.environment import Variables
from taskq.text import OsText
from taskq.values import Duration, switch, whole_number
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.values.units import format_duration

Sweep = str | Iterable[str] | Mapping[Any, str | Iterable[object]]
Texts = str | Iterable[str] | None


class Option(NamedTuple):
    """`read` makes the value of a field of the request. Without it, `submission.py` takes over."""

    spelling: str  # as in the help, `-n --gpus N`; a switch has no N, and Python's own is empty
    help: str
    read: Callable[[str, Any], object] | None = None  # given the option's name, and its value
    field: str | None = None  # if it is not named as the keyword
    show: Callable[[Any], str] = str
    repeats: bool = False
    last_wins: bool = False  # two values cannot add up, so a wrapper's can be overridden
    in_shell: bool = True
    in_retry: bool = False
    fixed: str = ""  # why `update` cannot change it
    elsewhere: str = ""  # what sbatch and other queues call it

    @property
    def names(self) -> list[str]:
        return [word for word in self.spelling.split() if word.startswith("-")]

    @property
    def metavar(self) -> str | None:
        return next((word for word in self.spelling.split() if not word.startswith("-")), None)


_Amount = partial(Option, last_wins=True)
_Need = partial(Option, last_wins=True, in_retry=True)
_List = partial(Option, repeats=True)
_Switch = partial(Option, read=switch)

_MAKES_TASKS = "a job keeps the tasks that it was submitted with"


class SubmitOptions(TypedDict, total=False):
    """The options of `taskq submit`, as keywords. None is the same as leaving one out."""

    gpus: Annotated[
        int | float | str | None,
        _Need(
            "-n --gpus --num-gpus N",
            "GPUs, or 0.5 of one.",
            hardware.gpu_count,
            elsewhere="-G -g --gpu --gres --gpus-per-node",
        ),
    ]
    gpu_mem: Annotated[
        str | None, _Need("--gpu-mem SIZE", "A share of each GPU; not enforced.", values.size)
    ]
    min_gpu_mem: Annotated[
        str | None, _Need("--min-gpu-mem SIZE", "Only GPUs this large.", values.size)
    ]
    gpu_model: Annotated[
        Texts, _List("--gpu-model LIST", "Any of: A100,H100.", hardware.gpu_models, "gpu_models")
    ]
    exclude_gpus: Annotated[
        int | str | Iterable[int | str] | None,
        _List("-e --exclude-gpus LIST", "Never these GPUs: 0,1,gpu2:3.", hardware.exclusions),
    ]
    cpus: Annotated[
        int | None,
        _Amount(
            "--cpus N",
            "CPUs to reserve; by default 1, or with GPUs none.",
            whole_number,
            elsewhere="--cpus-per-task --ntasks",
        ),
    ]
    mem: Annotated[
        str | None,
        _Need(
            "--mem SIZE", "Memory to reserve, and a limit: 10G.", values.size, elsewhere="--memory"
        ),
    ]
    time: Annotated[
        Duration | None,
        _Amount(
            "--time DURATION",
            "Time limit, from the job's start: 90s, 2h30m, 1d.",
            values.time_limit,
            "time_limit",
            in_retry=True,
            elsewhere="-t",
        ),
    ]
    grace: Annotated[
        Duration | None,
        _Amount(
            "--grace DURATION", "From SIGTERM to SIGKILL.", values.duration, show=format_duration
        ),
    ]
    signal: Annotated[
        str | None,
        _Amount(
            "--signal NAME@DURATION",
            "Warn so long before the time limit: USR1@5m.",
            option_readers.signal,
            show=option_readers.shown_signal,
            in_shell=False,
        ),
    ]
    requeue: Annotated[
        bool,
        _Switch("--requeue", "Another attempt whenever it runs out of time.", in_shell=False),
    ]
    resource: Annotated[
        Texts | Mapping[str, int],
        _List(
            "--resource NAME[=N]",
            "One that the node declares. Repeatable.",
            hardware.resources,
            "resources",
        ),
    ]
    nodes: Annotated[
        int | None,
        _Amount(
            "--nodes N",
            "Start on N nodes together.",
            partial(whole_number, least=1, most=limits.NODES_A_JOB),
            in_shell=False,
            elsewhere="-N",
        ),
    ]
    preemptible: Annotated[
        bool, _Switch("--preemptible", "Use idle GPUs, and give way to other jobs.", in_shell=False)
    ]
    on: Annotated[
        Texts,
        _List(
            "--on NAME,...",
            "These nodes or relays, best first.",
            hardware.node_names,
            elsewhere="-w --nodelist",
        ),
    ]
    option: Annotated[
        Mapping[str, Any] | Iterable[str] | None,
        _List("--option KEY=VALUE", "For the relay's scheduler. Repeatable.", in_shell=False),
    ]
    options: Annotated[
        OsText | Mapping[str, Any] | None,
        Option("--options FILE", "The same, from a YAML file.", in_shell=False),
    ]
    wait_for_node: Annotated[
        bool, _Switch("--wait-for-node", "Queue it even if no node could run it.", in_shell=False)
    ]

    after: Annotated[Ids | None, _List("--after IDS", "Start when these have succeeded.")]
    after_any: Annotated[Ids | None, _List("--after-any IDS", "Start when these have ended.")]
    after_fail: Annotated[Ids | None, _List("--after-fail IDS", "Start when these ended badly.")]
    after_start: Annotated[Ids | None, _List("--after-start IDS", "Start when these have started.")]
    needs: Annotated[Ids | None, _List("--needs IDS", "Start when these services are ready.")]
    dependency: Annotated[
        Texts, _List("--dependency SPEC", "As in Slurm: afterok:1:2,afterany:3.", elsewhere="-d")
    ]
    service: Annotated[
        bool,
        _Switch(
            "--service",
            "Serve other jobs at $TASKQ_PORT, until the last has ended.",
            read=option_readers.service,
            in_shell=False,
            fixed="other jobs may count on what it is",
        ),
    ]
    ready: Annotated[
        str | None,
        _Amount(
            "--ready CHECK",
            "When it can be used: tcp, http:/PATH or log:TEXT.",
            option_readers.ready,
            in_shell=False,
        ),
    ]
    priority: Annotated[
        int | None,
        _Amount(
            "-p --priority N", "Smaller runs first; 100 by default.", partial(whole_number, least=1)
        ),
    ]
    project: Annotated[
        str | None,
        _Amount(
            "--project NAME", "One of your projects; by default the first.", values.project_name
        ),
    ]
    begin: Annotated[
        date | Duration | None,
        _Amount(
            "--begin TIME",
            "Not before then: 2h, 22:00, '2030-01-31 9:00'.",
            option_readers.begin,
            in_shell=False,
            elsewhere="-b --at --start-time",
        ),
    ]
    hold: Annotated[bool, _Switch("--hold", "Wait for `taskq release`.", in_shell=False)]
    retries: Annotated[
        int | None,
        _Amount(
            "--retries N",
            "More attempts if it fails.",
            partial(whole_number, most=limits.RETRIES),
            in_shell=False,
        ),
    ]
    retry_delay: Annotated[
        Duration | None,
        _Amount(
            "--retry-delay DURATION",
            "The pause before each of those.",
            values.duration,
            show=format_duration,
            in_shell=False,
        ),
    ]
    notify: Annotated[
        Texts,
        _List(
            "--notify TARGET",
            "Send word: cmd:TEXT, an Apprise URL, or none. Repeatable.",
            option_readers.targets,
            in_shell=False,
        ),
    ]
    notify_on: Annotated[
        Texts,
        _List(
            "--notify-on WHEN,...",
            "Of start, end, fail and idle; end by default.",
            option_readers.occasions,
            in_shell=False,
        ),
    ]

    array: Annotated[
        str | Iterable[int] | None,
        Option(
            "--array INDICES",
            "A task each: 0-99[:STEP][%LIMIT], 1,4,9.",
            in_shell=False,
            fixed=_MAKES_TASKS,
            elsewhere="-a",
        ),
    ]
    sweep: Annotated[
        Sweep | None,
        _List(
            "--sweep KEY=A,B",
            "A task for each value of {KEY}. Repeatable.",
            in_shell=False,
            fixed=_MAKES_TASKS,
        ),
    ]
    file: Annotated[
        OsText | None,
        Option(
            "-f --file --file-path PATH",
            "A task for each line: command[;gpus].",
            in_shell=False,
            fixed=_MAKES_TASKS,
        ),
    ]
    max_running: Annotated[
        int | None,
        _Amount(
            "--max-running N",
            "At most N of its tasks at once.",
            partial(whole_number, least=1),
            in_shell=False,
        ),
    ]

    name: Annotated[
        str | None,
        _Amount(
            "--name NAME", "The name in listings.", option_readers.name, elsewhere="-J --job-name"
        ),
    ]
    cwd: Annotated[
        OsText | None,
        _Amount(
            "--cwd PATH", "Where to run; here by default.", values.path, elsewhere="-D --chdir"
        ),
    ]
    snapshot: Annotated[
        bool,
        _Switch(
            "--snapshot",
            "Run the code as it is now, whatever you edit later.",
            field="wants_snapshot",
            fixed="the code is frozen when a job is submitted",
            in_shell=False,
        ),
    ]
    upload: Annotated[
        bool,
        _Switch(
            "--upload",
            "Send this git work tree, and run in a copy of it.",
            field="wants_upload",
            fixed="the work tree is sent when a job is submitted",
        ),
    ]
    env: Annotated[
        Variables | None,
        _List("--env NAME[=VALUE]", "Set a variable. Repeatable.", read_variables, in_retry=True),
    ]
    clean_env: Annotated[
        bool,
        _Switch(
            "--clean-env",
            "Do not pass on your environment.",
            fixed="a job has the environment that it was submitted with",
        ),
    ]
    setup: Annotated[
        str | None,
        Option("--setup TEXT", "Shell text to run first: conda activate X.", option_readers.setup),
    ]
    image: Annotated[
        OsText | None,
        _Amount(
            "--image REF",
            "Run in a container: ubuntu:24.04, ./x.sif.",
            option_readers.image,
            elsewhere="--container-image --container",
        ),
    ]
    mount: Annotated[
        OsText | Iterable[OsText] | None,
        _List(
            "--mount SRC[:DST][:ro]",
            "A path for the container. Repeatable.",
            option_readers.mounts,
            show=", ".join,
            elsewhere="--bind --volume --container-mounts",
        ),
    ]
    stdin: Annotated[
        str | bytes | None, Option("", "Its input.", option_readers.stdin, in_shell=False)
    ]
    input: Annotated[
        OsText | None,
        _Amount("--input PATH", "A file for its standard input.", values.path, in_shell=False),
    ]
    output: Annotated[
        OsText | None,
        _Amount(
            "-o --output PATH",
            "The log file; may hold {id} and {name}.",
            option_readers.output,
            in_shell=False,
        ),
    ]


OPTIONS: dict[str, Option] = {
    key: hint.__metadata__[0] for key, hint in SubmitOptions.__annotations__.items()
}


def options_of(command: str) -> dict[str, Option]:
    """Those that `shell` or `retry` takes. The other commands take all."""
    return {
        key: option
        for key, option in OPTIONS.items()
        if {"shell": option.in_shell, "retry": option.in_retry}.get(command, True)
    }


def flag(key: str) -> str:
    return f"--{key.replace('_', '-')}" if OPTIONS[key].spelling else key


def read_fields(options: Mapping[str, Any], command: str = "submit") -> dict[str, Any]:
    """The fields that the options set by themselves."""
    refuse_unknown(options, OPTIONS if command == "submit" else options_of(command), command)
    fields = {}
    for key, value in options.items():
        option = OPTIONS[key]
        if value is not None and option.read:
            fields[option.field or key] = option.read(flag(key), value)
    return hardware.with_share(fields)


def refuse_unknown(options: Iterable[str], known: Collection[str], command: str = "submit") -> None:
    for key in options:
        if key not in known:
            from difflib import get_close_matches

            nearest = get_close_matches(key, known, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else None
            raise InvalidInput(f"{command} does not support the option {key!r}", hint)
