"""Command lines written for other tools. Each is refused with the corrected command."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from taskq.submit.options import OPTIONS, flag
from taskq_protocol.values.lookalikes import plain

_OUR_SPELLINGS = {
    "--wrap": "-c",
    **{name: flag(key) for key, option in OPTIONS.items() for name in option.elsewhere.split()},
}
_RELAY_OPTIONS = {
    **dict.fromkeys(("-p", "--partition"), "partition"),
    **dict.fromkeys(("-A", "--account"), "account"),
    **dict.fromkeys(("-C", "--constraint"), "constraint"),
    "--qos": "qos",
}
_AFTERS = ("--after", "--after-any", "--after-fail", "--after-start", "--needs")
_LISTS = ("-e", "--exclude-gpus", "--array", *_AFTERS)
_LIST_ITEM = r"[\d_,-]*\d,?|[\w.-]+:\d+,?"
_ASSIGNMENT = r"[A-Za-z_]\w*="

# Where `-c` takes several words, these end them.
_AFTER_A_COMMAND = ("-n", "--num-gpus", "-p", "--priority", "-e", "--exclude-gpus")

# No other program is likely to have these.
_ONLY_OURS = (
    *_AFTERS[1:],
    *("--min-gpu-mem", "--exclude-gpus", "--wait-for-node", "--clean-env"),
)
# These take a shell's operators as arguments.
_TAKE_OPERATORS = (
    *("[", "test", "expr", "find", "printf", "tr", "cut", "grep", "egrep", "zgrep", "rg", "sed"),
    *("awk", "ssh", "watch", "parallel", "su", "tmux"),
)


class Habit(NamedTuple):
    problem: str
    corrected: list[str] | None = None


def find_habit(arguments: list[str], takes_value: Mapping[str, bool]) -> Habit | None:
    """The first habit in the arguments of `submit`, whose options are in `takes_value`."""
    position, folder = 0, ""
    while position < len(arguments) and re.match(r"--?[^-]", arguments[position]):
        if f"-{arguments[position].partition('=')[0]}" in takes_value:
            return None  # a long option with one dash, for which the parser has better advice
        option, value, end = _option_at(arguments, position, takes_value)
        if habit := _in_option(option, value, arguments[end:], takes_value):
            return _after(arguments[:position], habit)
        if option not in takes_value:
            return None
        position, folder = end, value if option == "--cwd" else folder
    words = arguments[position:]
    if words[:1] == ["--"]:
        habit = _in_command(words[1:], folder)
    else:
        habit = _in_command(words, folder) or _in_arguments(words, takes_value)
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
    spelling = _OUR_SPELLINGS.get(option)
    if "--gpus" in (option, spelling) and (typed := _typed_gpus(option, value)):
        return Habit(f"{option} {value} is written otherwise in taskq", [*typed, *rest])
    if spelling:
        value = f"{value}m" if spelling == "--time" and value.isdigit() else value
        return Habit(f"{option} is {spelling} in taskq", [spelling, value, *rest])
    if option in _RELAY_OPTIONS and (option != "-p" or value[:1].isalpha()):
        key = _RELAY_OPTIONS[option]
        problem = f"the {key} is an option of a relay, which --on names"
        problem += "; taskq's own is --project" * (key == "account")
        return Habit(problem, ["--option", f"{key}={value}", *rest])
    if option == "--error" or (
        option == "-e" and re.fullmatch(r"[^:=]*[A-Za-z][^:=]*", value) and re.search("[./]", value)
    ):
        return Habit(f"{option} names no file in taskq; errors go to the log, which -o names", rest)
    if option in ("-c", "--command") and re.match(r"\$\s", value):
        return Habit(
            "the command starts with a shell's prompt", [option, value[1:].lstrip(), *rest]
        )
    if option == "--sweep" and (habit := _in_sweep(value, rest)):
        return habit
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
    if option in _AFTERS and rest[:1] == ["last"] and rest[1:] and shutil.which(rest[1]):
        return Habit(f"{option} takes commas, not spaces", [option, f"{value},last", *rest[1:]])
    if option in _LISTS and (more := list(takewhile(re.compile(_LIST_ITEM).fullmatch, rest))):
        items = ",".join(item.strip(",") for item in (value, *more))
        return Habit(f"{option} takes commas, not spaces", [option, items, *rest[len(more) :]])
    return None


def _typed_gpus(option: str, value: str) -> list[str] | None:
    """From `a100:2`, or for --gres, `gpu`, `gpu:2` and `gpu:a100:2`."""
    parts = value.split(":")
    if parts[0] == "gpu":
        del parts[0]
    elif option == "--gres":
        return ["--resource", value.replace(":", "=")]
    elif len(parts) != 2:
        return None
    count = parts.pop() if parts and parts[-1].isdigit() else "1"
    return [*(["--gpu-model", parts[0]] if parts else []), "--gpus", count]


def _in_sweep(value: str, rest: list[str]) -> Habit | None:
    key = value.partition("=")[0]
    if more := list(takewhile(lambda word: word.startswith(f"{key}="), rest)):
        values = ",".join([value, *(word.partition("=")[2] for word in more)])
        return Habit("your shell expanded the braces", ["--sweep", values, *rest[len(more) :]])
    if rest and re.match(f"{_ASSIGNMENT}.*,", rest[0]):
        return Habit("each key takes a --sweep of its own", ["--sweep", value, "--sweep", *rest])
    count = 0
    while count < len(rest) and (
        re.fullmatch(r"-?[\d.]+(e-?\d+)?,?", rest[count])
        or ([value, *rest][count].endswith(",") and not rest[count].startswith("--"))
    ):
        count += 1
    if count:
        values = ",".join(word.strip(",") for word in (value, *rest[:count]))
        return Habit("--sweep takes commas, not spaces", ["--sweep", values, *rest[count:]])
    return None


def _is_ours(word: str, ours: Mapping[str, bool]) -> bool:
    """A misspelt long option counts, since the parser has better advice for it."""
    return word.startswith("--") or (word[:2] in ours and word != "-c")


def _in_command(words: list[str], folder: str) -> Habit | None:
    if not words:
        return None
    program, rest = words[0], words[1:]
    if program == "$" and rest:
        return Habit("the command starts with a shell's prompt", rest)
    if plain(program).startswith("-"):  # an option with odd characters, which the parser names
        return None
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


def _in_arguments(words: list[str], ours: Mapping[str, bool]) -> Habit | None:
    """After `--`, these are taken to be meant."""
    if any(os.path.basename(word) in (*_TAKE_OPERATORS, "taskq") for word in words):
        return None
    for position, word in enumerate(words[1:], 1):
        if _is_operator(words, position):
            text = " ".join(
                each if at and _is_operator(words, at) else shlex.quote(each)
                for at, each in enumerate(words)
            )
            problem = f"there is no shell to read {word}; if it is an argument, start with --"
            return Habit(problem, ["-c", text])
        if word.startswith("--"):
            option, value, end = _option_at(words, position, ours)
            waits = option == "--after" and re.fullmatch(r"(\d{1,7}|last)([_,]\d+)*", value)
            sweeps = option == "--sweep" and f"{{{value.partition('=')[0]}}}" in " ".join(words)
            if option in _ONLY_OURS or waits or sweeps or value.startswith("afterok:"):
                return Habit(
                    f"{option} would go to {words[0]}; if that is meant, start with --",
                    [*words[position:end], *words[:position], *words[end:]],
                )
    return None


def _is_operator(words: list[str], position: int) -> bool:
    word, following = words[position], "".join(words[position + 1 : position + 2])
    if word in ("|", "|&", "&&", "||"):
        return bool(following) and ("/" in following or bool(shutil.which(following)))
    if re.fullmatch(r"[12&]?>>?|<", word):
        # After an option, it may be its value, as in `--op '>' 3`.
        is_value = words[position - 1].startswith("-") and not re.search(r"/|\.[a-z]", following)
        return bool(re.match(r"[^-]", following)) and not following.isdigit() and not is_value
    return word == "2>&1"
