"""Answering queries, which is done after the round's commit, and in steps where it takes long."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.core.steps import Pace, Steps, Unfinished, step
from taskq_broker.ledger.store import Ledger
from taskq_broker.server.calls import OpenCall, Recipient
from taskq_broker.server.handling import RequestHandler
from taskq_broker.server.ledger_health import is_ledger_fault
from taskq_broker.server.queries import JobReader
from taskq_protocol import limits
from taskq_protocol.errors import KeyRefused, NotReady, TaskqError
from taskq_protocol.messages.requests import Query

log = logging.getLogger(__name__)

_QUERY_SECONDS_A_USER = 0.05  # in one round


class Answers:
    _cluster: Cluster

    def __init__(
        self,
        handler: RequestHandler,
        ledger: Ledger,
        pace: Pace,
        roll_back: Callable[[Exception], None],
    ) -> None:
        self._handler, self._ledger, self._pace = handler, ledger, pace
        self._roll_back = roll_back
        self._queries: list[tuple[OpenCall, Query]] = []
        self._long = handler.long_answers

    @property
    def under_way(self) -> bool:
        return bool(self._long)

    def use(self, cluster: Cluster) -> None:
        """At each reload. The clients of what was under way ask again."""
        self._cluster = cluster
        self._long.abandon()

    def add(self, call: OpenCall, query: Query) -> None:
        self._queries.append((call, query))

    def answer_all(self) -> None:
        queries, self._queries = self._queries, []
        asked: Counter[Recipient] = Counter()
        spent: defaultdict[str, float] = defaultdict(float)
        self._pace.renew()
        for call, query in queries:
            asked[call.recipient] += 1
            user, started = call.caller.user, self._pace.clock()
            if self._long.rejoin(call, self._cluster.now.monotonic):
                continue
            if (
                asked[call.recipient] > limits.QUERIES_AT_ONCE
                or spent[user] > _QUERY_SECONDS_A_USER
                or self._long.are_too_many(user)
            ):
                call.refuse(NotReady("too many questions at once", "wait for each answer"))
                continue
            reader = JobReader(self._cluster, self._ledger, call.caller)
            self._answer(call, self._handler.answer(self._cluster, reader, call, query))
            spent[user] += self._pace.clock() - started
        for call, steps in self._long.in_turn():
            self._answer(call, steps)
            if self._pace.is_late:
                break
        reader = JobReader(self._cluster, self._ledger)
        for call, steps in self._handler.waiters.due(self._cluster, reader):
            self._answer(call, steps)
        for call, answer in self._handler.watches.due(self._cluster, reader):
            with self._refusing_on_failure(call):
                call.answer(answer())
        self._handler.history.wake(self._cluster)

    def _answer(self, call: OpenCall, steps: Steps[object]) -> None:
        with self._refusing_on_failure(call):
            if is_revoked(self._cluster, call.caller):
                raise KeyRefused("this key has been revoked")
            if isinstance(result := step(self._pace, steps), Unfinished):
                self._long.add(call, steps, self._cluster.now.monotonic)
                return
            if result is not None:
                call.answer(result)
        self._long.remove(call)

    @contextmanager
    def _refusing_on_failure(self, call: OpenCall) -> Iterator[None]:
        try:
            yield
        except TaskqError as error:
            call.refuse(error)
        except Exception as error:
            if not is_ledger_fault(error):
                log.exception("cannot answer a query")
            elif not self._handler.health.damaged:
                self._roll_back(error)
            call.refuse(self._handler.health.refusal_for(error))
