"""Naming jobs: by id, by range or by state."""

import re
from collections.abc import Iterable
from typing import Protocol

from taskq.values import listed, one_or_many, refuse_thousands
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.jobs import ENDED_STATES, JOB_STATES, JobState
from taskq_protocol.values.ids import LAST, parse_id, parse_selector
from taskq_protocol.values.lookalikes import plain


class HasId(Protocol):
    """A `Job` or a `JobInfo`."""

    @property
    def id(self) -> str: ...


Id = HasId | str | int
Ids = Id | Iterable[Id]
States = str | Iterable[str]

STATE_NAMES: dict[str, tuple[JobState, ...]] = {
    **{state: (state,) for state in JOB_STATES},
    "queuing": ("pending",),
    "done": ENDED_STATES,
}


def one_id(job: Id) -> str:
    """Here and in `selectors`, `last` is left for `Latest`."""
    text = plain(_text(job)).strip()
    return text if re.fullmatch(rf"{LAST}(_[0-9]{{1,15}})?", text) else str(parse_id(text))


def selectors(jobs: Ids) -> list[str]:
    """The ids and ranges in `jobs`, checked and without repeats."""
    items = map(_text, one_or_many(jobs))
    texts = list(dict.fromkeys(listed(items, "ids", "use ranges, such as 12-20")))
    for text in texts:
        if not _is_of_the_last(text):
            parse_selector(text)
    return texts


def _is_of_the_last(text: str) -> bool:
    found = re.fullmatch(rf"{LAST}(_[0-9]{{1,15}}|_([0-9]{{1,15}})-([0-9]{{1,15}}))?", text)
    if found and found[2] and int(found[3]) < int(found[2]):
        raise InvalidInput(f"the range {text} runs backwards", "put the smaller id first")
    return found is not None


def _text(job: object) -> str:
    if isinstance(job, int) and abs(job) >= limits.NUMBER:
        raise InvalidInput("that is not a job id; the limit is 15 digits")
    text = str(getattr(job, "id", job))
    if "," in text:
        refuse_thousands(text)
    return text


def job_states(names: States | None) -> list[JobState]:
    states: list[JobState] = []
    for name in listed(() if names is None else names):
        if name.lower() not in STATE_NAMES:
            raise InvalidInput(f"{name!r} is not a state", f"use {', '.join(STATE_NAMES)}")
        states += STATE_NAMES[name.lower()]
    return list(dict.fromkeys(states))
