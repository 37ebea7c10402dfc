"""The broker without its sockets. It works in rounds: take messages, schedule, commit, send."""

import logging
import os
import sqlite3
from collections.abc import Callable

from taskq_broker.core import commands, membership
from taskq_broker.core.cluster import Caller, Cluster, Instant
from taskq_broker.core.submitting import on_submit
from taskq_broker.ledger.store import Ledger
from taskq_broker.scheduler.passes import schedule
from taskq_broker.service.calls import OpenCall, Recipient, encode_refusal, encode_result
from taskq_broker.service.links import Links
from taskq_broker.service.logs import LogFetches
from taskq_broker.service.queries import JobReader
from taskq_broker.service.views import node_view
from taskq_broker.service.waiting import Waiters
from taskq_protocol import __version__, codec, requests
from taskq_protocol.config import BrokerConfig
from taskq_protocol.errors import NotReady, Refused, TaskqError
from taskq_protocol.frames import Call
from taskq_protocol.ids import parse_id
from taskq_protocol.requests import Command, Query
from taskq_protocol.sessions import Hello, NewsBatch, Unwelcome

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_FIRST_NODE_SECONDS = 3.0

_frames = codec.Decoder[Call | Hello | NewsBatch](Call | Hello | NewsBatch)


class Broker:
    def __init__(
        self,
        ledger: Ledger,
        config: BrokerConfig,
        now: Instant,
        new_epoch: Callable[[], str] = lambda: os.urandom(6).hex(),
    ) -> None:
        self._ledger = ledger
        self._config = config
        self._new_epoch = new_epoch
        self._waiters = Waiters()
        self._logs = LogFetches()
        self._replies: list[tuple[OpenCall, bytes]] = []
        self._queries: list[tuple[OpenCall, Query]] = []
        self._unwritable: str | None = None
        self._next_tick = now.monotonic
        self._load(now)

    @property
    def next_deadline(self) -> float:
        if self.cluster.needs_pass and not self._unwritable:
            return self.cluster.now.monotonic
        return min(self._next_tick, self._waiters.next_deadline)

    def begin_round(self, now: Instant) -> None:
        self.cluster.now = now

    def receive(self, sender: Recipient, caller: Caller, data: bytes) -> None:
        try:
            frame = _frames.decode(data)
        except codec.Malformed as error:
            if error.call_id:
                hint = error.hint or "the broker may be older than this client; upgrade it"
                sender.send(encode_refusal(error.call_id, Refused(error.message, hint)))
            return
        if isinstance(frame, Call):
            self._on_call(OpenCall(frame.id, caller, sender), frame.request)
        elif not caller.admin:
            if isinstance(frame, Hello):
                why = "only an administrator may connect an agent"
                sender.send(codec.encode(Unwelcome(frame.nonce, why)))
        elif not self._unwritable:
            try:
                if isinstance(frame, Hello):
                    self._links.on_hello(sender, frame)
                else:
                    self._links.on_batch(sender, frame)
            except Exception as error:
                self._roll_back(error)

    def end_round(self) -> None:
        try:
            if self.cluster.now.monotonic >= self._next_tick:
                self._tick()
            if not self._unwritable:
                self._commit()
        except Exception as error:
            self._roll_back(error)
        for call, reply in self._replies:
            call.recipient.send(reply)
        self._replies.clear()
        self._links.send_orders()
        self._answer_queries()
        self._links.send_orders()

    def _load(self, now: Instant) -> None:
        self.cluster = Cluster(self._ledger, now, self._new_epoch(), self._ledger.last_number())
        self.cluster.restore(self._ledger.nodes(), self._ledger.live_submissions())
        self._links = Links(self.cluster, self._logs.on_data)

    def _commit(self) -> None:
        cluster = self.cluster
        schedule(cluster)
        if cluster.changes:
            self._ledger.commit(cluster.changes, cluster.now.wall)
            cluster.committed()
        for event in cluster.events:
            log.info("%s", event)
        cluster.events.clear()

    def _roll_back(self, error: Exception) -> None:
        """Memory must not run ahead of disk. Agents reconcile, and clients ask again."""
        refusal: TaskqError = NotReady("the broker met an internal error", "see its log")
        if isinstance(error, sqlite3.Error):
            log.error("cannot write the ledger: %s; refusing changes until it can", error)
            self._unwritable = str(error)
            refusal = self._unwritable_refusal()
        else:
            log.error("internal error; reloading the ledger", exc_info=error)
        self._replies = [(call, encode_refusal(call.id, refusal)) for call, _ in self._replies]
        self._load(self.cluster.now)
        self.cluster.needs_pass = False  # no node is connected, and the pass may be at fault

    def _unwritable_refusal(self) -> Refused:
        return Refused(
            f"the broker cannot write its ledger ({self._unwritable}), so nothing was changed",
            "free some space on its disk; running jobs go on, and it recovers by itself",
        )

    def _tick(self) -> None:
        now = self.cluster.now
        self._next_tick = now.monotonic + _TICK_SECONDS
        self._logs.expire(now.monotonic)
        if self._unwritable:
            self._try_to_recover()
            return
        self._links.close_silent()
        for node in self.cluster.nodes.values():
            membership.on_silence(self.cluster, node, self._config.lost_after)

    def _try_to_recover(self) -> None:
        try:
            self._ledger.check_writable()
        except sqlite3.Error:
            return
        log.info("the ledger can be written again")
        self._unwritable = None
        self._load(self.cluster.now)

    def _on_call(self, call: OpenCall, request: Command | Query) -> None:
        if isinstance(request, Query):
            self._queries.append((call, request))
            return
        key = call.id, call.caller.user
        try:
            reply = self.cluster.changes.receipts.get(key) or self._ledger.receipt(*key)
            if reply is None and self._unwritable:
                raise self._unwritable_refusal()
            if reply is None:
                reply = encode_result(call.id, self._obey(call.caller, request))
                self.cluster.changes.receipts[key] = reply
        except TaskqError as error:
            reply = encode_refusal(call.id, error)
        except Exception as error:
            self._roll_back(error)
            reply = encode_refusal(call.id, _internal_error(error))
        self._replies.append((call, reply))

    def _obey(self, caller: Caller, request: Command) -> object:
        cluster = self.cluster
        cluster.settle()
        match request:
            case requests.Submit():
                return on_submit(cluster, caller, request)
            case requests.Cancel():
                return commands.on_cancel(cluster, caller, request)
            case requests.Hold() | requests.Release():
                return commands.on_hold(cluster, caller, request)
            case requests.SetPriority():
                return commands.on_set_priority(cluster, caller, request)
            case requests.Update():
                return commands.on_update(cluster, caller, request)
            case requests.Retry():
                return commands.on_retry(cluster, caller, request)

    def _answer_queries(self) -> None:
        reader = JobReader(self.cluster, self._ledger)
        queries, self._queries = self._queries, []
        for call, query in queries:
            try:
                self._answer(reader, call, query)
            except TaskqError as error:
                call.refuse(error)
            except Exception as error:
                log.exception("cannot answer %s", type(query).__name__)
                call.refuse(_internal_error(error))
        self._waiters.answer_due(self.cluster, reader)

    def _answer(self, reader: JobReader, call: OpenCall, query: Query) -> None:
        match query:
            case requests.ListJobs():
                call.answer(reader.page(query))
            case requests.ShowJob():
                call.answer(reader.show(parse_id(query.id)))
            case requests.ShowGraph():
                call.answer(reader.graph(parse_id(query.id)))
            case requests.Wait():
                self._waiters.add(self.cluster, call, query)
            case requests.ReadLog():
                self._logs.start(self.cluster, reader, call, query)
            case requests.ListNodes():
                call.answer(self._nodes())
            case requests.Ping():
                call.answer(self._info(call.caller))

    def _nodes(self) -> requests.NodeList:
        cluster = self.cluster
        young = cluster.now.monotonic - cluster.started.monotonic < _FIRST_NODE_SECONDS
        if young and not any(node.connected for node in cluster.nodes.values()):
            raise NotReady("no node has connected yet")
        nodes = [node_view(cluster, cluster.nodes[name]) for name in sorted(cluster.nodes)]
        for node in nodes if self._unwritable else ():
            node.message = f"the broker cannot write its ledger: {self._unwritable}"
        return requests.NodeList(nodes)

    def _info(self, caller: Caller) -> requests.BrokerInfo:
        tallies = [submission.tally for submission in self.cluster.submissions.values()]
        return requests.BrokerInfo(
            version=__version__,
            pid=os.getpid(),
            user=caller.user,
            admin=caller.admin,
            nodes_up=sum(node.connected for node in self.cluster.nodes.values()),
            pending=sum(tally.pending for tally in tallies),
            running=sum(tally.running for tally in tallies),
        )


def _internal_error(error: Exception) -> Refused:
    return Refused(f"the broker failed on this request: {type(error).__name__}", "see its log")
