"""Finding the broker."""

import os
from typing import NamedTuple

from taskq.personal import PersonalServer
from taskq_protocol import sockets
from taskq_protocol.home import Home


class Route(NamedTuple):
    """The way to one broker. `server` is set if it is ours to start."""

    home: Home
    server: PersonalServer | None

    def connect(self) -> sockets.Socket:
        return sockets.dealer(sockets.ipc_address(self.home.broker_socket))

    def __str__(self) -> str:
        return str(self.home.broker_socket)


def personal_home(folder: str | os.PathLike[str] | None = None) -> Home:
    return Home.at(folder) if folder else Home.from_environment() or Home.of_user()


def find_route(folder: str | os.PathLike[str] | None = None, *, personal: bool = False) -> Route:
    home = personal_home(folder)
    managed = os.path.exists(home.managed_marker)
    return Route(home, None if managed else PersonalServer(home))
