"""A keeper's side of the visits to its attempt."""

import os
import signal
from contextlib import closing
from functools import partial

from taskq_agent.local import surroundings
from taskq_agent.local.forks import Adjustments, fork_inside, fork_with_line
from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.keeping.confinement import Confinement
from taskq_agent.local.keeping.dossier import Dossier
from taskq_agent.local.programs import LaunchFailure
from taskq_agent.local.visits.after_setup import AfterSetup
from taskq_agent.local.visits.host import Host
from taskq_agent.local.visits.interior import Interior
from taskq_agent.local.visits.usher import Usher
from taskq_agent.local.waiting import readable
from taskq_agent.processes import HOST_NAME, USHER_NAME, Process, child

_BEFORE_SETUP = "the job's --setup has not finished, so this runs without it"


class Reception:
    def __init__(
        self, dossier: Dossier, confinement: Confinement, interior: Interior, setup: AfterSetup
    ) -> None:
        self._dossier, self._confinement = dossier, confinement
        self._interior, self._setup = interior, setup
        self._ushers: list[Process] = []
        self._host: JsonLine | None = None
        self._is_closed = False

    def start_host(self, command: list[str], log: int, adjustments: Adjustments) -> int:
        """In the place of the job's command, which it runs once someone has attached."""
        keep = self._dossier.execution["keep_detached"]
        try:
            pid, self._host = fork_with_line(
                HOST_NAME,
                [*adjustments, partial(os.dup2, log, 2)],
                (),
                lambda keeper: Host(keeper, self._interior, command, keep).run(),
            )
        except OSError as error:
            raise LaunchFailure.of(error, "cannot start a process", "shortage") from None
        return pid

    def tend(self) -> None:
        self._setup.listen()
        for purpose, descriptor in self._dossier.take_visits():
            with closing(JsonLine(descriptor)) as visit:
                try:
                    self._admit(purpose, visit)
                except (OSError, LaunchFailure) as error:
                    visit.tell(refusal=f"cannot start a process: {error}")
        while self._host and readable([self._host], 0):
            if message := self._host.hear():
                self._dossier.restate("detached", until=message["until"])
            else:
                self._host.close()
                self._host = None

    def close(self) -> None:
        """Once the job's command has ended, which no visit outlasts."""
        self._is_closed = True
        while self._ushers:
            usher = self._ushers.pop()
            usher.signal(signal.SIGTERM)
            usher.signal(signal.SIGCONT)
        if self._host:
            self._host.close()
            self._host = None

    def _admit(self, purpose: str, visit: JsonLine) -> None:
        if self._is_closed:
            visit.tell(refusal="its command has ended")
        elif purpose == "exec":
            self._start_usher(visit)
        elif self._host:
            self._host.tell([visit.fileno()])
        else:
            visit.tell(refusal="its shell is tied to the terminal that started it")

    def _start_usher(self, visit: JsonLine) -> None:
        keeper, interior = os.getpid(), self._interior
        if variables := self._setup.variables:
            interior = interior._replace(environment=variables, folder=variables.get("PWD"))
        elif self._setup.is_awaited:
            interior = interior._replace(remark=_BEFORE_SETUP)
        own = surroundings.adjustments(self._dossier.execution.get("conditions"))
        with self._confinement.passed_on(self._dossier.claim) as more:
            pid = fork_inside(
                USHER_NAME,
                own + more,
                [visit.fileno()],
                lambda: Usher(visit, interior, keeper).run(),
            )
        self._ushers = [*(each for each in self._ushers if each.alive), child(pid)]
