"""Sizes and durations, as people write and read them."""

import re
from collections.abc import Sequence

from taskq_protocol.errors import InvalidInput
from taskq_protocol.limits import DURATION_SECONDS, DURATION_YEARS, NUMBER
from taskq_protocol.values.lookalikes import plain

MIB = 1 << 20

_DECIMAL = r"(\d++(?:\.\d*+)?|\.\d++)"
_SIZE_UNITS = {"t": 1 << 40, "g": 1 << 30, "m": MIB, "k": 1 << 10}
_TIME_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_WORDS = {
    word: seconds
    for words, seconds in {
        "y yr year years": 365 * 86400,
        "w wk week weeks": 7 * 86400,
        "d day days": 86400,
        "h hr hrs hour hours": 3600,
        "m min mins minute minutes": 60,
        "s sec secs second seconds": 1,
    }.items()
    for word in words.split()
}
_COMMA_HINT = "write a fraction with a point, and thousands without a comma"


def parse_size(text: str) -> int:
    """The bytes in `512M`, `10GB`, `10GiB` or `1.5g`. Every unit is binary."""
    written = plain(text).lower()
    match = re.fullmatch(_DECIMAL + r" ?([kmgt])(?:i?b?)", written, re.ASCII)
    if not match:
        hint = _COMMA_HINT if "," in written else "give a unit, K, M, G or T: 512M, 10G"
        if written == "0":
            hint = "zero does not mean all of it; give the amount, such as 10G"
        raise InvalidInput(f"{text!r} is not a size", hint)
    if (exact := float(match[1]) * _SIZE_UNITS[match[2]]) > NUMBER:
        raise InvalidInput(f"the size {text!r} is too large; the limit is {NUMBER >> 40}T")
    if not (size := round(exact)):
        raise InvalidInput(f"the size {text!r} is zero")
    return size


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `2h30m`, `30min`, `2w`, `HH:MM:SS` or `D-HH:MM:SS`."""
    written = plain(text).lower()
    part = _DECIMAL + " ?([a-z]++) ?"
    if clock := re.fullmatch(r"(?:(\d++)-)?(\d++):([0-5]\d):([0-5]\d)", written, re.ASCII):
        parts = list(zip(clock.groups("0"), _TIME_UNITS, strict=True))
    else:
        parts = re.findall(part, written) if re.fullmatch(f"(?:{part})+", written, re.ASCII) else []
    if not parts or any(unit not in _TIME_WORDS for _, unit in parts):
        raise InvalidInput(f"{text!r} is not a duration", _duration_hint(written))
    scales = [_TIME_WORDS[unit] for _, unit in parts]
    if scales != sorted(set(scales), reverse=True):
        raise InvalidInput(
            f"{text!r} repeats a unit, or has them out of order", "put the largest first: 2h30m"
        )
    # Only days, hours or seconds beside it show that an `m` is not months.
    alone = not {86400, 3600, 1}.intersection(scales)
    for count, unit in parts:
        if unit == "m" and alone and (len(parts) > 1 or "M" in plain(text)):
            raise _minutes_or_months(text, count)
    seconds = sum(float(count) * _TIME_WORDS[unit] for count, unit in parts)
    if seconds > DURATION_SECONDS:
        raise too_long(f"the duration {text!r}")
    return seconds


def too_long(subject: str) -> InvalidInput:
    return InvalidInput(f"{subject} is too long; the limit is {DURATION_YEARS} years")


def parse_age(text: str) -> float:
    """A duration where months are as likely as minutes, as in how long logs are kept."""
    if lone := re.fullmatch(_DECIMAL + " ?m", plain(text), re.ASCII):
        raise _minutes_or_months(text, lone[1])
    return parse_duration(text)


def _minutes_or_months(text: str, count: str) -> InvalidInput:
    return InvalidInput(
        f"{text!r} could mean minutes or months", f"write {count}min or {float(count) * 30:g}d"
    )


def _duration_hint(written: str) -> str:
    if months := re.fullmatch(_DECIMAL + " ?(?:mos?|mon|months?)", written, re.ASCII):
        return f"months differ in length; write {float(months[1]) * 30:g}d"
    if two := re.fullmatch(r"(\d{1,9}):(\d\d)", written, re.ASCII):
        return f"write {int(two[1])}h{int(two[2])}m or {int(two[1])}m{int(two[2])}s"
    if slurms := re.fullmatch(r"(\d{1,9})-(\d{1,2})(?::(\d\d))?", written, re.ASCII):
        return f"write {slurms[1]}d{slurms[2]}h{f'{slurms[3]}m' if slurms[3] else ''}"
    if "," in written:
        return _COMMA_HINT
    return "give a unit, s, m, h or d: 90s, 10m, 2h30m, 1d; or HH:MM:SS, or D-HH:MM:SS"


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


def rough_duration(seconds: float) -> str:
    """No finer than a guess deserves: `40s`, `25m`, `3h`, `2d`."""
    for unit, least in (("d", 2 * 86400), ("h", 90 * 60), ("m", 55)):
        if seconds >= least:
            return f"{round(seconds / _TIME_UNITS[unit]):,}{unit}"
    return f"{max(1, round(seconds))}s"


def counted(count: float, noun: str) -> str:
    """`1 GPU`, `2 GPUs`."""
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """`a, b and 3 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def format_hours(hours: float) -> str:
    """With enough digits that a little does not read as none."""
    return f"{hours:,.{2 if hours >= 0.1 else 5}f}".rstrip("0").rstrip(".")
