"""What a keeper starts for each kind of attempt, and where."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from taskq_agent.local.devices.naming import needs_numbers
from taskq_agent.local.forks import Adjustments
from taskq_agent.local.keeping.dossier import Dossier
from taskq_agent.local.keeping.reception import Reception
from taskq_agent.local.programs import find_program, spawn
from taskq_agent.local.visits.interior import Interior
from taskq_protocol.values.job_variables import VISIBLE_DEVICES

if TYPE_CHECKING:
    from taskq_agent.local.containers.container import Container
    from taskq_agent.local.keeping.batch_attempt import BatchAttempt

Claim = dict[str, Any]
Touch = Callable[[str, str], None]


class Venue(Protocol):
    """Where a job's programs run. All but `open` are for when that has returned."""

    def open(self, environment: dict[str, str], *, runs_command: bool) -> None: ...

    @property
    def interior(self) -> Interior: ...

    @property
    def command(self) -> list[str]:
        """With its program found."""

    def spawn(self, streams: Sequence[int], adjustments: Adjustments) -> int: ...


class OnTheNode:
    def __init__(self, claim: Claim, touch: Touch, *, has_setup: bool) -> None:
        self._claim, self._touch, self._has_setup = claim, touch, has_setup

    def open(self, environment: dict[str, str], *, runs_command: bool) -> None:
        name = self._claim["command"][0]
        self._touch(f"the program {name}, or a folder in its PATH,", "unfit")
        self._program = find_program(name, environment) if runs_command else name
        _name_gpus(self._claim, self._program, environment, self._touch, unseen=self._has_setup)
        self._environment = environment

    @property
    def interior(self) -> Interior:
        return Interior(self._environment, None)

    @property
    def command(self) -> list[str]:
        return [self._program, *self._claim["command"][1:]]

    def spawn(self, streams: Sequence[int], adjustments: Adjustments) -> int:
        return spawn(self._program, self._claim["command"], self._environment, streams, adjustments)


class InAnImage:
    def __init__(
        self, claim: Claim, touch: Touch, container: "Container", bide: Callable[[str | None], None]
    ) -> None:
        self._claim, self._touch, self._container, self._bide = claim, touch, container, bide

    def open(self, environment: dict[str, str], *, runs_command: bool) -> None:
        name = self._claim["command"][0]
        _name_gpus(self._claim, name, environment, self._touch, unseen=True)
        self._container.open(environment, self._bide)
        self._touch(f"the program {name}, in its image,", "unfit")
        if not runs_command:
            self._claim["command"][:] = ["/bin/sh"]
        self._container.find_command(environment)

    @property
    def interior(self) -> Interior:
        return self._container.interior

    @property
    def command(self) -> list[str]:
        return self._container.command

    def spawn(self, streams: Sequence[int], adjustments: Adjustments) -> int:
        return self._container.spawn(streams, adjustments)


class Command:
    """An ordinary job. The attempt lasts for as long as the process that `start` returns."""

    def __init__(self, venue: Venue) -> None:
        self.venue = venue

    def variables(self, environment: dict[str, str], folder: str | None) -> dict[str, str]:
        """Those that this kind changes. `folder` is the job's own, for temporary files."""
        return {}

    def open(self, environment: dict[str, str]) -> None:
        self.venue.open(environment, runs_command=True)

    def start(self, streams: Sequence[int], adjustments: Adjustments, reception: Reception) -> int:
        return self.venue.spawn(streams, adjustments)


class Shell(Command):
    """A host, which runs the command once someone has attached."""

    def start(self, streams: Sequence[int], adjustments: Adjustments, reception: Reception) -> int:
        return reception.start_host(self.venue.command, streams[1], adjustments)


class Script(Command):
    """A batch job's script, with the steward of its steps beside it."""

    def __init__(self, venue: Venue, batch: "BatchAttempt", touch: Touch) -> None:
        super().__init__(venue)
        self._batch, self._touch = batch, touch

    def variables(self, environment: dict[str, str], folder: str | None) -> dict[str, str]:
        return self._batch.prepare(environment, folder, self._touch)

    def start(self, streams: Sequence[int], adjustments: Adjustments, reception: Reception) -> int:
        self._batch.start_steward(self.venue.interior, streams[-1], adjustments)
        self._batch.on_script(pid := self.venue.spawn(streams, adjustments))
        return pid


class LoneSteward(Script):
    """A batch job's share of another node than its first, or what `salloc` holds."""

    def open(self, environment: dict[str, str]) -> None:
        self.venue.open(environment, runs_command=False)

    def start(self, streams: Sequence[int], adjustments: Adjustments, reception: Reception) -> int:
        return self._batch.start_steward(self.venue.interior, streams[-1], adjustments)


def first_process(
    dossier: Dossier,
    container: "Container | None",
    batch: "BatchAttempt | None",
    touch: Touch,
    bide: Callable[[str | None], None],
) -> Command:
    claim, execution = dossier.claim, dossier.execution
    venue: Venue
    if container:
        venue = InAnImage(claim, touch, container, bide)
    else:
        venue = OnTheNode(claim, touch, has_setup=bool(execution.get("setup")))
    if batch:
        return (Script if batch.runs_script else LoneSteward)(venue, batch, touch)
    return Command(venue) if execution.get("keep_detached") is None else Shell(venue)


def _name_gpus(
    claim: Claim, program: str, environment: dict[str, str], touch: Touch, *, unseen: bool
) -> None:
    """By number, for software that needs it. What is `unseen` from here may be any."""
    if numbers := claim.get("gpu_numbers"):
        touch("a script that it names, or its Python environment,", "unfit")
        if needs_numbers(program, claim["command"], environment, in_image=unseen):
            environment[VISIBLE_DEVICES] = numbers
