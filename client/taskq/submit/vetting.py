"""A last look at a job's commands, and at the scripts that they name, before it is queued.

Few commands need their syntax read, so the parser is imported only for those that may.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from taskq.submit.command import reads_its_program
from taskq.submit.launchers import refuse_own_choice_of_gpus
from taskq.submit.script_file import read_script
from taskq.submit.wrappers import unwrapped
from taskq.values import blaming
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.amendments import SHELL_FUNCTIONS
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import Variation
from taskq_protocol.values import scripts
from taskq_protocol.values.images import Mount, outside_path
from taskq_protocol.values.paths import is_within

if TYPE_CHECKING:
    from tree_sitter import Node

_SCRIPT_BYTES = 256 << 10
_MOST_FOLDERS = 16
_WORTH_A_LOOK = (
    rb"(?<![&>|<])&(?![&>])|\b(deepspeed|ds|accelerate|source)\b|sh\b|(^|[\s;&|(])\.{1,2}[ /]"
    rb"|\s-(\s|$)|/dev/stdin|^\s*[\w./]+(\s+-\w+)*\s*$"
)
_MAY_NOT_BE_A_TASK = (
    r"^(\w+\+?=|\w+ *\(\)|(?!python|echo|bash|torchrun)[a-z.}[]+(\s|;|$))|(\b(do|then|in)|[{|&])$"
)
_MAY_NEED_GUARDS = r"\||\b(cd|pushd|workon|ml|source|module|spack|activate)\b|(^|[\s;&(])\.\s"


class InputMissing(InvalidInput):
    """The command would read its program from standard input, and has been given none."""


class Vetting:
    """Of one request. `is_relayed` is asked only if the answer matters.

    What is `last` ends the job when it ends. Anything else may start helpers for what follows.
    """

    def __init__(self, request: Submit, is_relayed: Callable[[], bool]) -> None:
        self._request, self._is_relayed = request, is_relayed
        self._folders = {request.spec.cwd: None}  # and those that it may change to
        self._mounts = [Mount.parse(each) for each in request.spec.mount or ()]
        self._seen: set[tuple[str, bool]] = set()

    def check(self, *, is_text: bool) -> None:
        """Shell text of the job's own `is_text`, and will get guards."""
        spec, array = self._request.spec, self._request.array
        variations = (array and array.variations) or ()
        if spec.input and spec.stdin is not None:
            raise InvalidInput("the job is given both --input and standard input", "keep one")
        for number, variation in enumerate(variations, 1):
            with blaming(f"task {number}"):
                self._check_text(variation.shell_text or "", last=True, gets_guards=True)
        if is_text and not variations:
            self._check_text(spec.command[-1], last=True, gets_guards=True)
        elif not is_text:
            self._check_input(spec.command)
            self._check_command(spec.command, last=True)

    def _check_input(self, command: Sequence[str]) -> None:
        command, stdin = unwrapped(command), self._request.spec.stdin
        if self._request.spec.input or not reads_its_program(command):
            return
        if stdin is None:
            raise InputMissing(
                f"{command[0]} would read its program from standard input, which is empty",
                "name a script; or for work by hand, use `taskq shell`",
            )
        if scripts.is_shell(command[0]):
            self._check_code("standard input", _bytes(stdin), command[0], last=True)

    def _check_command(self, command: Sequence[str], *, last: bool) -> None:
        program, *arguments = command = unwrapped(command)
        try:
            refuse_own_choice_of_gpus(command)
        except InvalidInput:
            if not self._is_relayed():  # there, the first GPU is most often the job's own
                raise
        if position := scripts.shell_text_position(command):
            self._check_text(command[position], last=last)
        elif program in ("cd", "pushd") and arguments and len(self._folders) < _MOST_FOLDERS:
            self._folders |= dict.fromkeys(self._paths(arguments[-1]))
        elif program in ("source", ".") and arguments:
            self._check_script(arguments[0], "bash", last=last)
        elif position := scripts.script_position(command):
            self._check_script(command[position], program, last=last)
        elif "/" in program or program.endswith("sh"):
            self._check_script(program, None, last=last)

    def _check_text(self, text: str, *, last: bool, gets_guards: bool = False) -> None:
        data = _bytes(text)
        if problem := scripts.line_end_problem("the command", data):
            raise InvalidInput(problem, "take the carriage returns out of it")
        if not gets_guards:
            self._provide_conda(data, "bash")
        if root := self._check_syntax(data, last=last):
            from taskq.bash.pitfalls import readers_of_input

            for command in readers_of_input(root) if gets_guards else ():
                self._check_input(command)

    def _check_script(self, name: str, shell: str | None, *, last: bool) -> None:
        for path in self._paths(name):
            if (path, last) not in self._seen:
                self._seen.add((path, last))
                data = self._read(path)
                if shell or scripts.is_shell_script(data):
                    runner = shell or " ".join(scripts.interpreter_of(data)) or "bash"
                    self._check_code(name, data, runner, last=last)

    def _check_code(self, name: str, data: bytes, shell: str, *, last: bool) -> None:
        if problem := scripts.line_end_problem(name, data):
            raise InvalidInput(problem, scripts.line_end_remedy(name))
        with blaming(name):
            self._provide_conda(data, shell)
            self._check_syntax(data, last=last)

    def _provide_conda(self, script: bytes, shell: str) -> None:
        if b"activate" not in script:
            return
        from taskq.bash.conda import stand_ins

        functions = stand_ins(script)
        if functions and "bash" not in shell and not self._request.spec.on:
            raise InvalidInput("only bash can be given `conda activate`", "run it with bash")
        self._request.environment = functions | self._request.environment

    def _check_syntax(self, text: bytes, *, last: bool) -> "Node | None":
        if not re.search(_WORTH_A_LOOK, text):
            return None
        from taskq.bash import pitfalls, syntax

        if root := syntax.parse(text):
            if last:
                pitfalls.refuse_background_work(root)
            stages = [stage for each in syntax.all_statements(root) for stage in each.stages]
            for stage in stages:
                if command := syntax.words(stage):
                    self._check_command(command, last=last and stage is stages[-1])
        return root

    def _paths(self, name: str) -> list[str]:
        """Where it may be, for any value that a sweep gives it."""
        names = [name]
        for key, values in self._request.array.sweep.items() if self._request.array else ():
            filled = (each.replace(f"{{{key}}}", value) for each in names for value in values)
            names = list(dict.fromkeys(filled))[:_MOST_FOLDERS] if f"{{{key}}}" in name else names
        return [
            os.path.join(it, os.path.expanduser(each)) for it in self._folders for each in names
        ]

    def _read(self, path: str) -> bytes:
        """An image's own scripts cannot be read here, whatever this machine has at their paths."""
        spec = self._request.spec
        travels = spec.upload and any(is_within(path, root) for root in spec.upload.roots)
        if spec.away_home and not travels:  # it is the node's that runs
            return b""
        shared = [spec.cwd, os.path.expanduser("~"), *(each.target for each in self._mounts)]
        if spec.image and not any(is_within(path, each) for each in shared if each != "/"):
            return b""
        return read_script(outside_path(path, self._mounts), _SCRIPT_BYTES)


def check_task(line: str) -> None:
    """For a line of a task file, while its number is known."""
    if re.search(_MAY_NOT_BE_A_TASK, line):
        from taskq.bash import pitfalls

        pitfalls.check_task(line)


def with_guards(request: Submit) -> Submit:
    """For a request whose commands are shell text. They are still shown as they were typed."""
    spec, array = request.spec, request.array
    is_bash = spec.command[0].endswith("bash")

    def guarded(text: str | None) -> str | None:
        if text is None or not re.search(_MAY_NEED_GUARDS, text):
            return None
        from taskq.bash import guarding

        if (changed := guarding.guarded(text, is_bash=is_bash)) == text:
            return None
        variables[SHELL_FUNCTIONS] = guarding.FOR_ANY_SHELL if spec.image else guarding.FUNCTIONS
        return changed

    def varied(task: Variation) -> Variation:
        text = guarded(task.shell_text)
        return (
            replace(task, shell_text=text, typed_text=task.typed_text or task.shell_text)
            if text
            else task
        )

    variables = dict(spec.env)
    if array and array.variations:
        array = replace(array, variations=list(map(varied, array.variations)))
    elif text := guarded(spec.command[-1]):
        spec = replace(
            spec, command=(*spec.command[:-1], text), typed_text=spec.typed_text or spec.command[-1]
        )
    return replace(request, spec=replace(spec, env=variables), array=array)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
