"""The broker's end of its sessions with agents."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from taskq_broker.core import services
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import attempts, node_lifecycle, waste
from taskq_broker.model.demand import ANY_NODE
from taskq_broker.server.calls import Recipient
from taskq_protocol.messages.attempts import (
    Answer,
    Delivered,
    Goodbye,
    Launch,
    LogData,
    Measured,
    News,
    Order,
    Probed,
    Relayed,
    Reloaded,
    Report,
    Sync,
)
from taskq_protocol.messages.events import NodeReloaded
from taskq_protocol.messages.relays import shown_name
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire import codec
from taskq_protocol.wire.sessions import (
    SILENCE_SECONDS,
    Hello,
    NewsBatch,
    OrderBatch,
    SequenceGap,
    Session,
    SessionOver,
    Unwelcome,
    Welcome,
)

# An agent that has been quiet for longer must show that it lives before it is sent a launch.
# Once one is sent, only that agent can say whether it started.
_JUST_HEARD_SECONDS = 0.1

Answering = LogData | Answer | Delivered | Sync


@dataclass(slots=True)
class _Link:
    hello: Hello
    agent: Recipient
    session: Session
    heads: Heads  # as it was last told
    unsent: list[Order] = field(default_factory=list)  # until a roll call is answered

    @property
    def node(self) -> str:
        return self.hello.node


class Links:
    """A session is offered on Hello, and replaces the node's last one when its Sync arrives."""

    def __init__(self, cluster: Cluster, on_answer: Callable[[str, Answering], None]) -> None:
        self._cluster = cluster
        self._on_answer = on_answer
        self._by_token: dict[str, _Link] = {}
        self._offered: dict[str, _Link] = {}
        self._open: dict[str, _Link] = {}

    def on_hello(self, agent: Recipient, hello: Hello) -> None:
        if why := self._objection(hello):
            agent.send(codec.encode(Unwelcome(hello.nonce, why)))
            return
        if earlier := self._offered.get(hello.node):
            del self._by_token[earlier.session.token]
        link = _Link(hello, agent, Session(self._cluster.new_key()), self._cluster.heads)
        self._offered[hello.node] = self._by_token[link.session.token] = link
        agent.send(codec.encode(Welcome(hello.nonce, link.session.token, link.heads)))

    def is_routine(self, batch: NewsBatch) -> bool:
        """Whether it only keeps figures fresh, and no order waits for it."""
        link = self._by_token.get(batch.session)
        is_awaited = link is not None and bool(link.unsent)
        return not is_awaited and all(isinstance(it, Report | Measured) for it in batch.news)

    def on_batch(self, agent: Recipient, batch: NewsBatch) -> None:
        link = self._by_token.get(batch.session)
        if link is None or link.agent != agent:
            agent.send(codec.encode(SessionOver(batch.session)))
            return
        try:
            if not link.session.accept(batch.sequence):
                return
        except SequenceGap:
            self._close(link, "a message went missing")
            return
        for news in batch.news:
            self._on_news(link, news)
        if self._open.get(link.node) is link:
            self._cluster.nodes[link.node].heard_at = self._cluster.now.monotonic
            self._cluster.orders.setdefault(link.node, [])  # even none tells it that we are here

    def send_orders(self) -> None:
        while self._cluster.orders:
            node, orders = self._cluster.orders.popitem()
            if (link := self._open.get(node)) and not self._deliver(link, orders):
                self._close(link, "its agent has gone, or does not read")

    def tell_heads(self) -> None:
        for node in self._open:
            self._cluster.orders.setdefault(node, [])
        self.send_orders()

    def forget_removed(self) -> None:
        """To be called after a command that may have revoked a node."""
        for name, record in self._cluster.changes.nodes.items():
            for links in (self._open, self._offered) if record is None else ():
                if link := links.pop(name, None):
                    del self._by_token[link.session.token]

    def close_silent(self) -> None:
        for link in list(self._open.values()):
            if (
                self._cluster.now.monotonic - self._cluster.nodes[link.node].heard_at
                > SILENCE_SECONDS
            ):
                self._close(link, "its agent is silent")

    def _objection(self, hello: Hello) -> str | None:
        if hello.node == ANY_NODE:
            return f"no node can be named {ANY_NODE}; give another with --name"
        if shown_name(hello.node) != hello.node:
            known = self._cluster.nodes.get(hello.node)
            if not (known and known.relay and known.relay.profile.id == hello.state_id):
                return f"it knows no relay {hello.node}; add it again, or remove it"
        rival = self._open.get(hello.node)
        if rival is None:
            return None
        if rival.hello.state_id != hello.state_id and shown_name(hello.node) == hello.node:
            remedy = "give this one its own --name"
        elif rival.hello.seat and hello.seat and rival.hello.seat != hello.seat:
            remedy = (
                "this one has a copy of its state. Delete `agent` in this one's state folder, "
                "and join with its own --name"
            )
        else:
            return None
        self._cluster.orders.setdefault(hello.node, [])  # sending shows if it has gone
        return f"another agent is connected as {hello.node}; {remedy}"

    def _on_news(self, link: _Link, news: News) -> None:
        if isinstance(news, Sync) and self._offered.get(link.node) is link:
            if earlier := self._open.get(link.node):
                del self._by_token[earlier.session.token]
                node_lifecycle.note_unsent(self._cluster, link.node, earlier.unsent)
            self._open[link.node] = self._offered.pop(link.node)
            node_lifecycle.on_sync(self._cluster, link.node, news)
            self._cluster.nodes[link.node].record.session = link.session.token  # stored with NodeUp
            self._on_answer(link.node, news)
        if self._open.get(link.node) is not link or isinstance(news, Sync):
            return
        node = self._cluster.nodes[link.node]
        match news:
            case Report():
                node_lifecycle.on_report(self._cluster, node, news.report)
            case Measured():
                waste.on_measured(self._cluster, node, news)
            case Probed():
                services.on_probed(self._cluster, node, news)
            case Relayed():
                attempts.on_relayed(self._cluster, node, news)
            case LogData() | Answer() | Delivered():
                self._on_answer(link.node, news)
            case Reloaded():
                self._cluster.record(NodeReloaded(node.name, None, news.changed))
            case Goodbye():
                self._close(link, "its agent was stopped")
            case _:
                node_lifecycle.on_progress(self._cluster, node, news)

    def _deliver(self, link: _Link, orders: list[Order]) -> bool:
        """False if the link is broken. Then `link.unsent` holds what surely has not left."""
        quiet = self._cluster.now.monotonic - self._cluster.nodes[link.node].heard_at
        link.unsent += orders
        in_doubt = link.hello.answers_roll_calls and quiet > _JUST_HEARD_SECONDS
        roll_call = in_doubt and any(isinstance(order, Launch) for order in link.unsent)
        heads = None if link.heads is self._cluster.heads else self._cluster.heads
        link.heads = self._cluster.heads
        batch = partial(OrderBatch, heard=link.session.received, roll_call=roll_call, heads=heads)
        first, *rest = link.session.pack(batch, [] if roll_call else link.unsent)
        if not link.agent.send(first):
            return False
        if not roll_call:
            link.unsent = []
        return all(map(link.agent.send, rest))

    def _close(self, link: _Link, why: str) -> None:
        del self._by_token[link.session.token]
        link.agent.send(codec.encode(SessionOver(link.session.token)))
        if self._open.get(link.node) is link:
            del self._open[link.node]
            node_lifecycle.note_unsent(self._cluster, link.node, link.unsent)
            node_lifecycle.on_disconnected(self._cluster, self._cluster.nodes[link.node], why)
        else:
            del self._offered[link.node]
