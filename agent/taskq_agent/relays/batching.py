"""Choosing what goes to the backend in one submission, and when."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from taskq_agent.relays.attempts import RelayedAttempt
from taskq_agent.relays.calls import RemoteHandle, Submit, index_of
from taskq_agent.relays.definition import Definition
from taskq_agent.relays.marks import new_mark, submission_of
from taskq_agent.relays.quotas import Quota
from taskq_protocol.messages.attempts import Launch
from taskq_protocol.messages.relays import ArrayShape
from taskq_protocol.values.ids import parse_id
from taskq_protocol.wire.codec import pack

_BATCH_BYTES = 32 << 20
_RANGE_END = 1 << 31
# A large array comes from the broker in pieces, and its tasks should share one id there.
_QUIET_SECONDS, _GATHER_SECONDS = 0.25, 3.0


@dataclass(slots=True)
class Group:
    """What a relay has of one job or array."""

    quota: Quota
    waiting: list[Launch] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)
    there: int = 0  # unfinished, with the backend

    @property
    def shape(self) -> ArrayShape | None:
        request = self.waiting[0].request
        return request.array if request else None

    @property
    def due(self) -> float:
        if not self.shape:
            return 0.0
        if self.shape.limit and self.there >= self.shape.limit:
            return math.inf
        if self.there or len(self.waiting) >= self.shape.count:
            return 0.0
        return min(self.arrivals[-1] + _QUIET_SECONDS, self.arrivals[0] + _GATHER_SECONDS)


def waiting_groups(attempts: Iterable[RelayedAttempt]) -> list[Group]:
    """In the order in which they came."""
    groups: dict[int, Group] = {}
    there = []
    for attempt in attempts:
        if attempt.waiting and attempt.launch:
            group = groups.setdefault(parse_id(attempt.launch.job)[0], Group(attempt.quota))
            group.waiting.append(attempt.launch)
            group.arrivals.append(attempt.arrived_at)
        elif attempt.submitted and attempt.record.handle:
            there.append(attempt.record.handle.name)
    for mark in there if groups else ():
        if counted := groups.get(submission_of(mark)):
            counted.there += 1
    return list(groups.values())


def next_batch(definition: Definition, group: Group, most: int) -> Submit:
    """The first launch, and up to `most` in all of the tasks that can share an array with it.

    The backend keeps an array's %limit for one batch. Beside that, later ones only fill the room.
    """
    first, *others = group.waiting
    mark, findings = new_mark(definition.id, first), definition.findings
    size, index = findings.array_size, parse_id(first.job)[1]
    if index is None or not size:
        return Submit([_handle(first, mark, None)], [first])

    limit = group.shape.limit if group.shape else None
    if limit and group.there:
        most, limit = min(most, limit - group.there), None
    fitting = _BATCH_BYTES // len(pack(replace(first, request=None)))
    most = min(most, size, findings.array_tasks or size, fitting)
    # Slurm takes any set of indices below its limit, and Grid Engine one range of any.
    takes_a_range = definition.spec.kind == "gridengine"
    slots = {index if takes_a_range else index % size: first}
    for launch in others:
        if len(slots) >= most:
            break
        if (launch.request, launch.time_limit) != (first.request, first.time_limit):
            continue
        task, bare = index_of(launch), replace(launch, request=None)
        if takes_a_range:
            slots.setdefault(task, bare)
        elif task // size == index // size:
            slots.setdefault(task % size, bare)
    if takes_a_range and not _is_range_from_one(slots):
        slots = dict(enumerate(slots.values(), 1))
    handles = [_handle(launch, mark, slot) for slot, launch in slots.items()]
    return Submit(handles, list(slots.values()), limit)


def _is_range_from_one(indices: Iterable[int]) -> bool:
    ordered = sorted(indices)
    steps = {later - earlier for earlier, later in pairwise(ordered)}
    return len(steps) <= 1 and ordered[0] >= 1 and ordered[-1] < _RANGE_END


def _handle(launch: Launch, mark: str, slot: int | None) -> RemoteHandle:
    output = launch.output and os.path.join(launch.cwd, launch.output)
    own = f"{launch.job}.{launch.attempt}.log"
    return RemoteHandle(launch.key, mark, output or own, slot, copy=own if output else None)
