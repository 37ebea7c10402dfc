"""A point in time, as options such as --since take it: a date, a time of day or a duration."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from taskq.values import Duration, duration
from taskq_protocol.errors import InvalidInput
from taskq_protocol.values.lookalikes import plain

When = date | Duration

_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
# The year comes first in each of these, so the order is plain.
_DAY = rf"(?P<day>\d{{4}}[-/.]\d\d?[-/.]\d\d?|{'|'.join(_DAYS)})"
_CLOCK = r"(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<zone>z|utc|[-+]\d\d(?::?\d\d)?)?"
_FORMS = "give a duration such as 2d or 90min, or a time such as 14:00 or '2030-01-31 14:00'"


def past(option: str, given: When) -> datetime:
    """In UTC. A duration is so long ago, and a time of day is the last such."""
    return _moment(option, given, -1)


def future(option: str, given: When) -> datetime:
    """In UTC. A duration is so long from now, and a time of day is the next such."""
    return _moment(option, given, 1)


def is_duration(given: When) -> bool:
    """Of what has been read as a time. `now` is a duration of nothing."""
    return not isinstance(given, date) and (isinstance(given, timedelta) or not _form(given))


def refuse_ambiguity(option: str, given: When) -> None:
    """Of a local time to come that a change of daylight saving skips or repeats."""
    future(option, given)
    if isinstance(given, date):
        local = _start_of(given)
    elif not isinstance(given, timedelta) and (found := _form(given)):
        local = _written(found.groupdict(), datetime.now(UTC), 1)
    else:
        return
    if local.tzinfo or local.timestamp() == local.replace(fold=1).timestamp():
        return
    stamps = sorted(local.replace(fold=fold).timestamp() for fold in (0, 1))
    both = [datetime.fromtimestamp(each, UTC).astimezone() for each in stamps]
    first, second = (each.isoformat(" ", "minutes") for each in both)
    what = "comes twice" if both[0].time() == both[1].time() else "does not exist"
    raise InvalidInput(
        f"{option}: {local:%Y-%m-%d %H:%M} {what} here, since the clocks change then",
        f"give it with its offset from UTC: '{first}' or '{second}'",
    )


def _start_of(given: date) -> datetime:
    return given if isinstance(given, datetime) else datetime.combine(given, time())


def _form(given: str) -> re.Match[str] | None:
    text, forms = plain(str(given)).lower(), (_DAY, _CLOCK, f"{_DAY}[t ]{_CLOCK}")
    return next(filter(None, (re.fullmatch(form, text) for form in forms)), None)


def _moment(option: str, given: When, direction: int) -> datetime:
    """What names no zone is in this machine's. A date stands for its start."""
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError):
        if isinstance(given, date):
            return _start_of(given).astimezone(UTC)
        if isinstance(given, timedelta):
            return now + direction * timedelta(seconds=duration(option, given))
        text = plain(str(given))
        if text.lower() == "now":
            return now
        if found := _form(text):
            return _written(found.groupdict(), now, direction).astimezone(UTC)
        lead, tail = (r"(?:now ?)?\+ ?|in ", "") if direction > 0 else ("(?:now ?)?- ?", " ago")
        if span := re.fullmatch(rf"(?:{lead})?([\d.]+ ?[a-zA-Z].*?)(?:{tail})?", text):
            return now + direction * timedelta(seconds=duration(option, span[1]))
    raise InvalidInput(f"{option}: {given!r} is not a time or a duration", _FORMS)


def _written(parts: dict[str, str | None], now: datetime, direction: int) -> datetime:
    """It has a zone only if one was written."""
    hour, _, rest = (parts.get("clock") or "0:00").partition(":")
    zone = (parts.get("zone") or "").replace("utc", "z").upper()
    clock = time.fromisoformat(f"{hour:0>2}:{rest}{zone}")
    today = now.astimezone(clock.tzinfo).date()

    def on(day: date) -> datetime:
        return datetime.combine(day, clock)

    if (day := parts.get("day")) is None:
        is_on_the_wrong_side = (on(today).astimezone(UTC) - now) * direction < timedelta(0)
        return on(today + timedelta(days=direction * is_on_the_wrong_side))
    if day in _DAYS:
        return on(today + timedelta(days=_DAYS[day]))
    return on(date(*map(int, re.split("[-/.]", day))))
