"""All that the scheduler sees of the cluster. It changes none of it."""

from collections.abc import Mapping
from typing import Protocol

from taskq_broker.model.beginnings import Beginnings
from taskq_broker.model.bookings import Bookings
from taskq_broker.model.dependencies import DependencyGraph
from taskq_broker.model.instant import Instant
from taskq_broker.model.nodes import Node
from taskq_broker.model.pauses import Pauses
from taskq_broker.model.services import Services
from taskq_broker.model.submissions import Submission
from taskq_broker.model.suspects import Suspects


class ClusterView(Protocol):
    @property
    def now(self) -> Instant: ...

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    @property
    def submissions(self) -> Mapping[int, Submission]: ...

    @property
    def suspects(self) -> Suspects: ...

    @property
    def graph(self) -> DependencyGraph: ...

    @property
    def pauses(self) -> Pauses: ...

    @property
    def beginnings(self) -> Beginnings: ...

    @property
    def services(self) -> Services: ...

    @property
    def bookings(self) -> Bookings: ...

    def relay(self, user: str | None, name: str) -> Node | None: ...
