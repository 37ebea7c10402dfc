"""In a play of the queue: where a job has room, now or once others have left."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.scheduler.forecast.machines import Machine, Machines, Needs, Room, add
from taskq_broker.scheduler.forecast.runs import Run
from taskq_broker.scheduler.queue.ordering import QueueEntry

# A step is about as much work as trying one job on one machine.
STEPS_A_JOB = 10
_MACHINES_WEIGHED = 16


class Kept(NamedTuple):
    """The play's reservation."""

    entry: QueueEntry
    demand: Demand
    ready: float
    slack: dict[Machine, Room]


class _Search:
    """The machines that may have room for a demand. Only one that a job has left can join them."""

    def __init__(self, needs: Needs, machines: Iterable[Machine]) -> None:
        self.needs, self.seen = needs, 0
        self.machines = dict.fromkeys(machines)


class Vacancies:
    """It is made once the attempts that are under way are on the machines."""

    def __init__(self, machines: Machines, spend: Callable[[int], None]) -> None:
        """`spend` is told of the steps that are taken."""
        self._machines, self._spend = machines, spend
        self._not_full_at_first = [each for each in machines.values() if each.has_idle_gpu]
        self._searches: dict[Demand, _Search] = {}
        self._vacated: list[Machine] = []

    def note_vacated(self, machine: Machine) -> None:
        self._vacated.append(machine)

    def needs(self, demand: Demand) -> Needs:
        return self._search(demand).needs

    def roomy(self, demand: Demand) -> Iterator[Machine]:
        search = self._search(demand)
        search.machines.update(dict.fromkeys(self._vacated[search.seen :]))
        search.seen = len(self._vacated)
        for machine in list(search.machines):
            self._spend(1)
            need = search.needs.on(machine)
            if need and need.within(machine.room_for(demand)) is not None:
                yield machine
            else:
                del search.machines[machine]

    def worth_weighing(self, demand: Demand, runs: list[Run]) -> Iterable[Machine]:
        """In a large cluster, only a few get a close look: first those that `runs` soon leave."""
        needs, most = self.needs(demand), _MACHINES_WEIGHED * demand.nodes
        next_left = (machine for run in runs[:most] for machine, _ in run.places)
        able = chain(filter(needs.on, next_left), islice(needs.able(), most))
        return islice(dict.fromkeys(able), most)

    def reserve(
        self, entry: QueueEntry, demand: Demand, machines: Iterable[Machine], now: float
    ) -> Kept | None:
        needs, offers = self.needs(demand), []
        for machine in machines:
            need, room, ready = needs.on(machine), machine.free.copy(), now
            leaving = sorted(machine.leaving.values(), reverse=True)
            self._spend(1 + len(leaving) // 4)
            while need and (share := need.within(machine.unbooked(room, demand, ready))) is None:
                if not leaving:
                    break
                ready, freed = leaving.pop()
                add(room, freed, 1)
            if need and share is not None:
                add(room, share, -1)
                offers.append((ready, machine, room))
        if len(offers) < demand.nodes:
            return None
        best = sorted(offers, key=lambda offer: offer[0])[: demand.nodes]
        return Kept(entry, demand, best[-1][0], {machine: room for _, machine, room in best})

    def _search(self, demand: Demand) -> _Search:
        if (search := self._searches.get(demand)) is None:
            needs = Needs(self._machines, demand)
            machines = self._not_full_at_first if demand.gpus else self._machines.values()
            search = self._searches[demand] = _Search(needs, machines)
            self._spend(STEPS_A_JOB + (len(machines) + len(self._vacated)) // 32)
        return search
