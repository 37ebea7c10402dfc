"""Task files: one shell command a line, as `command[;gpus]`."""

import os
import re
import sys

from taskq.submit.pasted import refuse_pasted_text
from taskq.submit.vetting import check_task
from taskq.text import OsText, byte_length
from taskq.values import blaming, whole_number
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.specs import ArraySpec, Variation
from taskq_protocol.values.lookalikes import INVISIBLE, SPACES
from taskq_protocol.values.text import decode_text
from taskq_protocol.values.units import format_size

_MOST_BYTES_READ = 2 * limits.MESSAGE_BYTES  # the limit is of UTF-8, and UTF-16 takes twice that
# The parts of a line in which the shell gives `;` no meaning.
_INERT = re.compile(
    r"""
      \\.
    | \$'(?>(?:\\.|[^'\\])*)'
    | '[^']*+'
    | "(?>(?:\\.|\$\([^()]*+\)|[^"\\])*)"
    | (?P<comment>(?<!\S)\#.*)
    """,
    re.VERBOSE,
)
# Joining files leaves a byte order mark at a line's start, and DOS ends a file with Ctrl-Z.
_EDGES = f" \t\v\f\x1a{SPACES}{INVISIBLE}"
_COUNT = re.compile(r"(?:;|(?<=[ -~])\uff1b)\s*+([-+]?\d[\d.,]*|[-+]?\.\d+|)\s*+$")
_MISWRITTEN_COUNT = re.compile(
    r"(?:\uff1b\s*\d+|;\s*(?:\d+\s*(?:;|(?i:gpus?))|(?i:gpus?)\s*[=:]?\s*\d+))\s*$"
)


def read_task_file(path: OsText) -> ArraySpec:
    """An array with one task for each command, counted from 1. `-` is standard input."""
    name = os.fsdecode(path)
    try:
        with open(sys.stdin.fileno() if name == "-" else path, "rb", closefd=name != "-") as file:
            data = file.read(_MOST_BYTES_READ + 1)
    except OSError as error:
        raise InvalidInput(f"--file: cannot read {name}: {error.strerror}") from None
    return parse_tasks(data, "standard input" if name == "-" else name)


def parse_tasks(data: bytes, source: str) -> ArraySpec:
    tasks = []
    for number, line in enumerate(_lines(data, source), 1):
        if re.match(r"#SBATCH\s+-", line):
            raise InvalidInput(
                f"{source}, line {number}: #SBATCH is for a script, and here each line is a job",
                "submit the script itself, without --file",
            )
        if _is_command(line):
            with blaming(f"{source}, line {number}"):
                tasks.append(_task(re.sub(rf"^\$[ {SPACES}]+", "", line)))  # a pasted prompt
                check_task(tasks[-1].shell_text or "")
    if not tasks:
        raise InvalidInput(f"{source} holds no commands", "write one shell command a line")
    return ArraySpec(list(range(1, len(tasks) + 1)), tasks)


def _lines(data: bytes, source: str) -> list[str]:
    """Reading a command is slow, so every limit is checked before the first."""

    def too_large(limit: str) -> InvalidInput:
        return InvalidInput(
            f"{source} is too large for a task file; {limit}",
            "submit it in parts; or if it is data, give it to a command, as with --input",
        )

    too_many_bytes = too_large(f"the limit is {format_size(limits.MESSAGE_BYTES)}")
    if len(data) > _MOST_BYTES_READ:
        raise too_many_bytes
    try:
        text = decode_text(data)
    except UnicodeError:
        raise InvalidInput(f"{source} is not a text file", "save it as UTF-8") from None
    if byte_length(text) > limits.MESSAGE_BYTES:
        raise too_many_bytes
    if text.count("\n") > limits.TASK_FILE_LINES:
        raise too_large(
            f"the limit is {limits.JOBS_A_REQUEST:,} tasks, in {limits.TASK_FILE_LINES:,} lines"
        )
    lines = [line.strip(_EDGES) for line in text.split("\n")]
    if sum(map(_is_command, lines)) > limits.JOBS_A_REQUEST:
        raise too_large(f"it has more than {limits.JOBS_A_REQUEST:,} tasks")
    return lines


def _is_command(line: str) -> bool:
    return bool(line) and not line.startswith(("#", "\uff03"))


def _task(line: str) -> Variation:
    if "\0" in line:
        raise InvalidInput("it holds a NUL byte", "save it as UTF-8")
    if byte_length(line) > limits.COMMAND_BYTES:
        raise InvalidInput(f"it is longer than {format_size(limits.COMMAND_BYTES)}")
    code = _INERT.sub(lambda inert: "" if inert["comment"] else "_" * len(inert[0]), line)
    if "\x1b" in code:
        raise InvalidInput("it holds a terminal's colour code", "save the file as plain text")
    if quote := re.search("['\"]", code):
        raise InvalidInput(f"the quote {quote[0]} is never closed", "a command must fit one line")
    if code.endswith("\\"):
        raise InvalidInput("it ends in a backslash", "a command must fit one line")
    if line.startswith("```"):
        raise InvalidInput("it is a Markdown fence", "take out the lines of backticks")
    if re.match(r'"[\w.=-]+ (?:[^"]|"")*"\s*(?:$|[;,\t])', line):
        raise InvalidInput(
            "the whole command is in quotes, as a spreadsheet saves it",
            "save it as plain text; if that is a program's name, start it with ./",
        )
    if re.fullmatch(r"[^\t ]*+ [^\t]*+\t\d{1,2}", code) or re.search(
        r';\s*"\d+"$', line[code.rfind(";") :]
    ):
        raise InvalidInput("its last word may be meant as the GPU count", "write COMMAND;GPUS")
    # The count may stand before a comment, or at the end of one.
    count = _COUNT.search(code) or _COUNT.search(line, len(code))
    if miswritten := _MISWRITTEN_COUNT.search(code if count is None else code[: count.start() + 1]):
        raise InvalidInput(
            f"{miswritten[0].strip()!r} may be meant as the GPU count",
            "end the line in an ASCII `;` and the number; put it in quotes if it is text",
        )
    command = line if count is None else line[: count.start()].rstrip(_EDGES)
    refuse_pasted_text(command)
    if count is None:
        return Variation(line)
    if not command.strip("; "):
        raise InvalidInput("there is no command before the `;`", "write COMMAND;GPUS")
    gpus = whole_number("the GPU count", count[1], most=limits.GPUS_A_JOB) if count[1] else None
    return Variation(command, gpus)
