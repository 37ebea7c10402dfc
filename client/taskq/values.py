"""The numbers, sizes, durations and lists that options take. Errors name the option."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.units import parse_duration, parse_size

Duration = str | timedelta


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Puts `subject` in front of the message of any InvalidInput."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{subject}: {error.message}", error.hint) from None


def whole_number(option: str, value: Any, least: int = 0, most: int = limits.NUMBER) -> int:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        number = None
    if number is None or isinstance(value, bool):
        raise InvalidInput(f"{option} takes a whole number, not {value!r}")
    if number < least:
        raise InvalidInput(f"{option} must be at least {least}, not {number}")
    if number > most:
        raise InvalidInput(f"{option} must be at most {most:,}")
    return number


def size(option: str, value: str) -> int:
    with blaming(option):
        return parse_size(str(value))


def duration(option: str, value: Duration) -> float:
    with blaming(option):
        if not isinstance(value, timedelta):
            return parse_duration(str(value))
        if value < timedelta(0):
            raise InvalidInput("the duration is negative")
        return value.total_seconds()


def time_limit(value: Duration) -> float:
    if seconds := duration("--time", value):
        return seconds
    raise InvalidInput("--time must be more than zero", "a job without --time has no limit")


def listed(value: object) -> Iterator[str]:
    """The items in one value or an iterable of them, each of which may hold commas."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return (part.strip() for item in items for part in str(item).split(","))
