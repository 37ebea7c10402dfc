"""The containers that an attempt has Docker start: they end with it, or else keep its GPUs."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from taskq_agent.local.claims import Claim
from taskq_agent.local.docker.commands import began
from taskq_agent.local.docker.engine import TROUBLE, Container, Engine
from taskq_agent.local.docker.watch import Sighting, Watch
from taskq_agent.local.records import End
from taskq_agent.local.steps.step import Draft, Step
from taskq_protocol.messages.nodes import GpuInfo

log = logging.getLogger(__name__)

_LATE_SECONDS = 30.0  # one that starts any longer after its job's end was started by hand


@dataclass(slots=True, eq=False)
class _Attempt:
    claim: Claim
    began: float  # on the wall clock, as Docker's times are
    ended: float = math.inf
    end: End | None = None


@dataclass(slots=True)
class _Tie:
    """The attempts that a container may belong to."""

    attempts: list[_Attempt]
    certain: bool = False  # one of them made it, and no one else
    stopped: bool = False


class DockerStep(Step):
    def __init__(self, gpus: Callable[[], dict[str, GpuInfo]]) -> None:
        self._gpus = gpus
        self._engine = Engine()
        self._watch = Watch(self._engine)
        self._running: dict[str, _Attempt] = {}
        self._latest: dict[str, _Attempt] = {}  # on each GPU, for a container that is seen late
        self._ties: dict[str, _Tie] = {}

    def prepare(self, draft: Draft) -> None:
        self._running[draft.claim.key] = _Attempt(draft.claim, time.time())

    def recover(self, claim: Claim) -> None:
        self._running[claim.key] = _Attempt(claim, began(claim.keeper))
        self._ties.clear()  # they were made without it

    def maintain(self) -> None:
        self._containers()

    def release(self, claim: Claim, end: End | None) -> None:
        attempt = self._running[claim.key]
        attempt.ended, attempt.end = time.time(), end or End(time.monotonic())
        self._containers()
        del self._running[claim.key]
        self._latest |= dict.fromkeys(claim.allocation.gpus if end else (), attempt)

    def job_of(self, pid: int) -> str | None:
        for container, tie in self._containers():
            if tie.certain and len(tie.attempts) == 1 and container.holds(pid):
                return tie.attempts[0].claim.job
        return None

    def left_on(self, uuid: str) -> str | None:
        """Why this GPU is not free, though its job has ended."""
        for container, tie in self._containers():
            for claim in (each.claim for each in tie.attempts if each.end):
                if uuid in claim.allocation.gpus and container.has_gpus and container.state.running:
                    name = container.name.lstrip("/")
                    return f"kept for the Docker container {name}, which outlives job {claim.job}"
        return None

    def _containers(self) -> list[tuple[Container, _Tie]]:
        """Stops those that are due, since one may start, or be seen, only after its job's end."""
        seen = self._watch.seen
        self._ties = {id: self._tie(each) for id, each in seen.items()}
        tied = [(seen[id].container, tie) for id, tie in self._ties.items() if tie.attempts]
        for container, tie in tied:
            if container.state.running and not tie.stopped and _ends_now(container, tie):
                tie.stopped, last = True, max(tie.attempts, key=lambda each: each.ended)
                threading.Thread(target=self._stop, args=(container, last), daemon=True).start()
        return tied

    def _tie(self, sighting: Sighting) -> _Tie:
        container, makers = sighting
        tie = self._ties.get(container.id)
        if tie and (tie.attempts or not container.has_gpus):  # which are not known at the start
            return tie
        known, created = {*self._running.values(), *self._latest.values()}, container.created
        attempts = [each for each in known if each.began <= created.timestamp() <= each.ended]
        by_maker = [
            next((each for each in attempts if each.claim.keeper in maker), None)
            for maker in makers
        ]
        if made := [each for each in attempts if each in by_maker]:
            return _Tie(made, certain=None not in by_maker)
        return _Tie(self._named_by(container, attempts))

    def _named_by(self, container: Container, attempts: list[_Attempt]) -> list[_Attempt]:
        """Those that hold all the GPUs that it names."""
        uuids = {gpu.label.replace(".", ":"): uuid for uuid, gpu in self._gpus().items()}
        named = {uuids.get(name, name) for name in container.named_gpus}
        return [each for each in attempts if named and named <= {*each.claim.allocation.gpus}]

    def _stop(self, container: Container, attempt: _Attempt) -> None:
        assert attempt.end is not None
        job = attempt.claim.job
        try:
            self._engine.stop(container.id, _grace_left(attempt.claim, attempt.end))
        except TROUBLE as error:
            log.warning("cannot stop %s, the container of job %s: %s", container.name, job, error)


def _ends_now(container: Container, tie: _Tie) -> bool:
    """A detached one was meant to outlive its command, so it goes only to free a GPU."""
    ends = [each.end for each in tie.attempts if each.end]
    if not tie.certain or len(ends) < len(tie.attempts):
        return False
    if time.time() - max(each.ended for each in tie.attempts) > _LATE_SECONDS:
        return False
    return container.config.attach_stdout or (container.has_gpus and all(it.cause for it in ends))


def _grace_left(claim: Claim, end: End) -> float:
    overtime = (end.duration or 0.0) - (claim.time_limit or math.inf)
    until_kill = (claim.kill_at or math.inf) - time.monotonic()
    return max(0.0, min(claim.grace, claim.grace - overtime, until_kill))
