"""Who opens a job's --output, --error and --input: Slurm, wherever it would name them rightly."""

import re
from collections.abc import Mapping
from shlex import quote

from taskq_protocol.slurm.sbatch import Sbatch

STREAMS = ("input", "output", "error")

_VARIABLES = {"A": "SLURM_ARRAY_JOB_ID", "j": "SLURM_JOB_ID", "J": "SLURM_JOB_ID"}
_WORDS = {"N": "$SLURMD_NODENAME", "u": "$(id -un)", "x": "$SLURM_JOB_NAME", "s": "batch", "%": "%"}
_SYMBOL = re.compile(r"%(\d*)([AabjJNnstux%])")


def names_the_index(options: Sbatch) -> bool:
    patterns = (options.get(stream, "") for stream in STREAMS)
    return any(symbol in "ab" for text in patterns for _, symbol in _SYMBOL.findall(text))


def pattern_for(logs: Mapping[int | None, str]) -> str:
    """What makes Slurm open the log of each slot, or else /dev/null."""
    patterns = {
        re.sub(rf"_{slot}(?=\.\d+\.log\Z)", "_%a", path.replace("%", "%%"))
        for slot, path in logs.items()
    }
    return patterns.pop() if len(patterns) == 1 and "\\" not in min(logs.values()) else "/dev/null"


def redirections(options: Sbatch, index: int) -> str:
    """For a task whose index is beyond MaxArraySize, so that Slurm knows it by another."""
    write = ">>" if options.get("open-mode", "").startswith("a") else ">"
    operators = dict(zip(STREAMS, ("<", write, f"2{write}"), strict=True))
    return " ".join(
        operator + _expanded(options[stream], index)
        for stream, operator in operators.items()
        if stream in options
    )


def _expanded(pattern: str, index: int) -> str:
    """As one word of shell text."""
    if "\\" in pattern:  # which turns the symbols off
        return quote(pattern.replace("\\", ""))
    numbers = {"a": str(index), "b": str(index % 10), "n": "0", "t": "0"}
    numbers |= {symbol: f'"${name}"' for symbol, name in _VARIABLES.items()}
    parts, end = [], 0
    for found in _SYMBOL.finditer(pattern):
        width, symbol = min(int(found[1][:3] or 1), 10), found[2]
        text = _WORDS.get(symbol) or f"$(printf %0{width}d {numbers[symbol]})"
        parts += [quote(pattern[end : found.start()]), f'"{text}"']
        end = found.end()
    return "".join([*parts, quote(pattern[end:])])
