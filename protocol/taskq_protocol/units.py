"""Sizes and durations, as people write and read them."""

import re

from taskq_protocol.errors import InvalidInput
from taskq_protocol.limits import NUMBER

MIB = 1 << 20

_DECIMAL = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_SIZE_UNITS = {"t": 1 << 40, "g": 1 << 30, "m": MIB, "k": 1 << 10}
_TIME_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_size(text: str) -> int:
    """The bytes in `512M`, `10GB`, `10GiB` or `1.5g`. Every unit is binary."""
    match = re.fullmatch(_DECIMAL + r" ?([kmgt])(?:i?b)?", text.strip().lower(), re.ASCII)
    if not match:
        raise InvalidInput(f"{text!r} is not a size", "give a unit, K, M, G or T: 512M, 10G")
    size = round(float(match[1]) * _SIZE_UNITS[match[2]])
    if not 0 < size <= NUMBER:
        raise InvalidInput(f"the size {text!r} is {'too large' if size else 'zero'}")
    return size


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `2h30m`, `1d`, `HH:MM:SS` or `D-HH:MM:SS`."""
    plain = text.strip().lower()
    part = _DECIMAL + " ?([dhms]) ?"
    if clock := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)", plain, re.ASCII):
        parts = list(zip(clock.groups("0"), _TIME_UNITS, strict=True))
    elif re.fullmatch(f"(?:{part})+", plain, re.ASCII):
        parts = re.findall(part, plain)
    else:
        raise InvalidInput(
            f"{text!r} is not a duration",
            "give a unit, s, m, h or d: 90s, 10m, 2h30m, 1d; or HH:MM:SS, or D-HH:MM:SS",
        )
    seconds = sum(float(count) * _TIME_UNITS[unit] for count, unit in parts)
    if seconds > NUMBER:
        raise InvalidInput(f"the duration {text!r} is too long")
    return seconds


def format_size(size: int) -> str:
    """A size in its largest unit, such as `1.5G`."""
    for unit, scale in _SIZE_UNITS.items():
        if size >= scale:
            return f"{round(size / scale, 1):g}{unit.upper()}"
    return f"{size}B"


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, such as `2h30m`."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest, parts = round(seconds), list[str]()
    for unit, scale in _TIME_UNITS.items():
        count, rest = divmod(rest, scale)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def counted(count: float, noun: str) -> str:
    """`1 GPU`, `2 GPUs`."""
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"
