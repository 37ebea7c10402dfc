"""What all of a client's methods share: its connection, and handles on jobs."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

from taskq.away import away_home
from taskq.connection import Connection
from taskq.discovery import Route, find_route, own_home
from taskq.job import Job
from taskq.latest import Latest
from taskq.selection import Id, one_id
from taskq.submit.notify_default import default_file
from taskq.text import note
from taskq_protocol.messages import requests

if TYPE_CHECKING:
    from taskq.admin import Admin
    from taskq.notices import Notices
    from taskq.relays import Relays
    from taskq.slurm_jobs import SlurmJobs
    from taskq_protocol.messages.nodes import NodeInfo
    from taskq_protocol.messages.relays import RelayInfo


T = TypeVar("T")


class ClientBase:
    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        personal: bool = False,
        timeout: float = 30.0,
        notify: Callable[[str], None] | None = None,
        undo_stop: bool = True,
    ) -> None:
        """Nothing is started or sent before the first request.

        `home` stands in for TASKQ_HOME. `timeout` is the seconds that a request may go
        unanswered. `notify` gets the notes that would otherwise go to stderr. Without
        `undo_stop`, a personal server that its user has stopped stays stopped.
        """
        route = find_route(home, personal=personal)
        self._connection = Connection(route, timeout=timeout, notify=notify or note)
        self._connection.undoes_stop = undo_stop
        self._patient = False
        self._own_home = own_home(home)
        self._notify_default = default_file(self._own_home)

    @cached_property
    def admin(self) -> "Admin":
        from taskq.admin import Admin

        return Admin(self._connection)

    @cached_property
    def relays(self) -> "Relays":
        from taskq.relays import Relays

        return Relays(self._connection)

    @cached_property
    def notices(self) -> "Notices":
        from taskq.notices import Notices

        return Notices(self._connection, self._notify_default)

    @cached_property
    def slurm(self) -> "SlurmJobs":
        from taskq.slurm_jobs import SlurmJobs

        return SlurmJobs(self._connection, self._notify_default)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the sockets. It cancels nothing, and a later request opens a new one."""
        self._connection.close()

    def patiently(self) -> Self:
        """This client for a monitor: listings wait for an absent broker, and undo no stop."""
        patient = object.__new__(type(self))
        vars(patient).update(vars(self), _patient=True)
        return patient

    @property
    def route(self) -> Route:
        """The way to its broker."""
        return self._connection.route

    @property
    def is_personal(self) -> bool:
        """Whether the broker is this user's personal server, with this machine as its only node."""
        return self._connection.route.server is not None

    @property
    def away_home(self) -> str | None:
        """After `taskq login`, this machine's home folder if the nodes do not share it."""
        return away_home(self._connection)

    def job(self, id: Id) -> Job:
        """A handle on a job that exists. An unknown id is refused when the handle is used."""
        return Job(Latest(self._connection).id(one_id(id)), self._connection)

    def _list_relays(self) -> "list[RelayInfo]":
        return self.relays.list()

    def _list_nodes(self) -> "list[NodeInfo]":
        return self._connection.call(requests.ListNodes(gpus_known=True), requests.NodeList).nodes

    def _ask(self, query: requests.Query, result: type[T]) -> T:
        if self._patient:
            return self._connection.call_patiently(query, result)
        return self._connection.call(query, result)
