"""Command lines written for other tools. Each is refused with the corrected command."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

_OUR_SPELLINGS = {
    "-G": "--gpus",
    "-g": "--gpus",
    "--gpu": "--gpus",
    "--gres": "--gpus",
    "--gpus-per-node": "--gpus",
    "-N": "--nodes",
    "--cpus-per-task": "--cpus",
    "--memory": "--mem",
    "-t": "--time",
    "-J": "--name",
    "--job-name": "--name",
    "--chdir": "--cwd",
    "--wrap": "-c",
    "-a": "--array",
    "-w": "--on",
    "--nodelist": "--on",
}
_LISTS = ("-e", "--exclude-gpus", "--after", "--after-any", "--after-fail", "--after-start")
_LIST_ITEM = r"[\d_,-]*\d,?|[\w.-]+:\d+,?"
_ASSIGNMENT = r"[A-Za-z_]\w*="

# Where `-c` takes several words, these end them.
_AFTER_A_COMMAND = ("-n", "--num-gpus", "-p", "--priority", "-e", "--exclude-gpus")


class Habit(NamedTuple):
    problem: str
    corrected: list[str] | None = None


def find_habit(arguments: list[str], takes_value: Mapping[str, bool]) -> Habit | None:
    """The first habit in the arguments of `submit`, whose options are in `takes_value`."""
    position, folder = 0, ""
    while position < len(arguments) and re.match(r"--?[^-]", arguments[position]):
        option, value, end = _option_at(arguments, position, takes_value)
        if habit := _in_option(option, value, arguments[end:], takes_value):
            return _after(arguments[:position], habit)
        if option not in takes_value:
            return None
        position, folder = end, value if option == "--cwd" else folder
    words = arguments[position:]
    habit = _in_command(words[1:] if words[:1] == ["--"] else words, folder)
    return habit and _after(arguments[:position], habit)


def _after(earlier: list[str], habit: Habit) -> Habit:
    return Habit(habit.problem, habit.corrected and earlier + habit.corrected)


def _option_at(
    arguments: list[str], position: int, takes_value: Mapping[str, bool]
) -> tuple[str, str, int]:
    """The option, its value, and the position of whatever follows them."""
    word = arguments[position]
    option, _, attached = word.partition("=") if word[1] == "-" else (word[:2], "", word[2:])
    if option != word or not takes_value.get(option, True):
        return option, attached, position + 1
    return option, "".join(arguments[position + 1 : position + 2]), position + 2


def _in_option(option: str, value: str, rest: list[str], ours: Mapping[str, bool]) -> Habit | None:
    if spelling := _OUR_SPELLINGS.get(option):
        value = value.rpartition(":")[2] if option == "--gres" else value
        return Habit(f"{option} is {spelling} in taskq", [spelling, value, *rest])
    if option == "-c" and value.isdigit():
        return Habit("-c takes a shell command, not a number of CPUs", ["--cpus", value, *rest])
    if option in ("-c", "--command") and rest and not _is_ours(rest[0], ours):
        words = list(takewhile(lambda word: word not in _AFTER_A_COMMAND, rest))
        text = f"{value} {shlex.join(words)}"
        return Habit(
            f"{option} takes the whole command in quotes", [option, text, *rest[len(words) :]]
        )
    if option == "-e" and re.match(_ASSIGNMENT, value):
        return Habit("-e excludes GPUs; it sets no variable", ["--env", value, *rest])
    if option in _LISTS and (more := list(takewhile(re.compile(_LIST_ITEM).fullmatch, rest))):
        items = ",".join(item.strip(",") for item in (value, *more))
        return Habit(f"{option} takes commas, not spaces", [option, items, *rest[len(more) :]])
    return None


def _is_ours(word: str, ours: Mapping[str, bool]) -> bool:
    """A misspelt long option counts, since the parser has better advice for it."""
    return word.startswith("--") or (word[:2] in ours and word != "-c")


def _in_command(words: list[str], folder: str) -> Habit | None:
    if not words:
        return None
    program, rest = words[0], words[1:]
    assigns, spaced = re.match(_ASSIGNMENT, program), len(program.split()) > 1
    if not (assigns or spaced):
        return None
    if os.path.exists(os.path.join(folder, program)) or shutil.which(program):
        return None
    if spaced and not rest:
        return Habit("the command is one quoted word, and runs without a shell", ["-c", program])
    if program.startswith("CUDA_VISIBLE_DEVICES="):
        count = len(re.findall(r"[=,]\w", program))
        return Habit("taskq chooses the GPUs itself", ["--gpus", str(count), *rest])
    if assigns:
        return Habit(f"there is no shell to set {assigns[0][:-1]}", ["--env", program, *rest])
    return None
