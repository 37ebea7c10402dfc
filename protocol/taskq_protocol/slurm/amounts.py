"""Limits, sizes and ranges as Slurm writes them. A reader raises ValueError for anything else."""

import re
from collections.abc import Iterable
from itertools import groupby

_MIB_IN = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}


def seconds_of_limit(text: str) -> int | None:
    """Rounded up to whole minutes. None is no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    if not (found := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        raise ValueError(text)
    parts = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(map(int.__mul__, parts, units))
    return -(-seconds // 60) * 60 or None


def mebibytes(text: str) -> int:
    """Of `500`, `200MB` or `4g`, rounded up."""
    if not (found := re.fullmatch(r"([0-9]{1,12})(?:([KMGT])B?)?", text.upper())):
        raise ValueError(text)
    return int(-(-int(found[1]) * _MIB_IN[found[2] or "M"] // 1))


def count(text: str) -> int:
    """Of nodes or of a generic resource, where `2k` is 2048."""
    if not (found := re.fullmatch(r"([0-9]{1,12})([kmg]?)", text.lower())):
        raise ValueError(text)
    return int(found[1]) << 10 * " kmg".index(found[2] or " ")


def ranges(numbers: Iterable[int]) -> str:
    """As 0-2,5."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
