"""A network that loses, repeats, delays and so reorders messages, and can cut a host off."""

import heapq
from itertools import count
from typing import NamedTuple

BROKER = "broker"


class Peer(NamedTuple):
    """One connection to the broker, as the broker sees it."""

    network: "Network"
    host: str
    credential: int | str
    connection: int = 0

    def send(self, data):
        self.network.carry(self.host, self, data)
        return True


class Network:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self.loss = self.repetition = self.delay = 0.0
        self.cut_until = {}
        self._in_flight = {}
        self._serial = count()

    def carry(self, destination, peer, data):
        now, random = self._world.now, self._random
        if self.cut_until.get(peer.host, 0) > now or random.random() < self.loss:
            return
        for _ in range(2 if random.random() < self.repetition else 1):
            delay = random.choice([0.5, 1, 3, 15, 40]) if random.random() < self.delay else 0
            queue = self._in_flight.setdefault(destination, [])
            heapq.heappush(queue, (now + delay, next(self._serial), peer, data))

    def arrivals(self, destination):
        queue, due = self._in_flight.get(destination), []
        while queue and queue[0][0] <= self._world.now:
            due.append(heapq.heappop(queue)[2:])
        return due

    def mend(self):
        self.loss = self.repetition = self.delay = 0.0
        self.cut_until.clear()

    @property
    def quiet_from(self):
        """When the last message now on its way will have arrived."""
        return max((due for queue in self._in_flight.values() for due, *_ in queue), default=0)
