"""The numbers, sizes, durations and lists that options take. Errors name the option."""

import operator
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from taskq.bounded import at_most
from taskq.text import OsText, wire_text
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.specs import PROJECT_NAME
from taskq_protocol.values.lookalikes import plain
from taskq_protocol.values.paths import expand_path
from taskq_protocol.values.units import parse_age, parse_duration, parse_size, too_long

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
        # To int(), the task 12_3 is 123.
        number = (
            int(plain(value).replace("_", "?")) if isinstance(value, str) else operator.index(value)
        )
    except (TypeError, ValueError):
        number = None
    if number is None and isinstance(value, str) and re.fullmatch("[0-9]+", plain(value)):
        number = most + 1  # too many digits for int()
    if number is None or isinstance(value, bool):
        raise InvalidInput(f"{option} takes a whole number, not {value!r}")
    if number < least:
        given = f", not {number}" if number >= -limits.NUMBER else ""
        raise InvalidInput(f"{option} must be at least {least}{given}")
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
        if value.total_seconds() > limits.DURATION_SECONDS:
            raise too_long("the duration")
        return value.total_seconds()


def age(option: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        return duration(option, value)
    with blaming(option):
        return parse_age(str(value))


def time_limit(option: str, value: Duration) -> float:
    if seconds := duration(option, value):
        return seconds
    raise InvalidInput(f"{option} must be more than zero", f"a job without {option} has no limit")


def one_or_many(value: object) -> Iterable[Any]:
    """Text is one value, though it can be iterated."""
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def listed(value: object, what: str = "items in a list", hint: str | None = None) -> Iterator[str]:
    """The items in one value or an iterable of them, each of which may hold commas."""
    parts = (part.strip() for item in one_or_many(value) for part in plain(str(item)).split(","))
    return at_most(limits.JOBS_A_REQUEST, parts, what, hint)


def refuse_thousands(text: str) -> None:
    """In a list of numbers, `1,000` would be 1 and 0."""
    if found := re.search(
        r"(?<![\d.])(?<![eE]-)[1-9]\d?(,0\d\d)+(?![\d.])|(?<![\d.])[1-9]\d\d(,000)+\b", text
    ):
        raise InvalidInput(
            f"the comma in {found[0]} would make a list", f"write {found[0].replace(',', '')}"
        )


def switch(option: str, value: object) -> bool:
    """To bool(), the text `false` is true."""
    if isinstance(value, str | bytes):
        raise InvalidInput(f"{option} takes True or False, not {value!r}")
    return bool(value)


def path(option: str, value: OsText) -> str:
    text = wire_text(option, value)
    with blaming(option):
        return wire_text("the path", expand_path(text))


def project_name(option: str, value: str) -> str:
    name = plain(wire_text(option, value))
    if not re.match(PROJECT_NAME, name):
        hint = "`taskq quota` shows yours"
        raise InvalidInput(f"{option} takes one project's name, not {value[:80]!r}", hint)
    return name


def user_name(value: str) -> str:
    name = plain(wire_text("--user", value))
    if not name or re.search(r"[,*]|^\$", name):
        raise InvalidInput(f"--user takes one user's name, not {value!r}", "leave it out for all")
    return name
