"""The broker without its sockets. It works in rounds: take messages, schedule, commit, send."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress

from taskq_broker.core import adopting, blocking, revoked_users, singletons
from taskq_broker.core.after_restore import on_restored, on_revoked_since
from taskq_broker.core.changes import Changes
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.event_wording import log_line
from taskq_broker.core.news import silence
from taskq_broker.core.scheduling import schedule
from taskq_broker.core.steps import Pace
from taskq_broker.ledger.errors import UNAVAILABLE
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.instant import Instant
from taskq_broker.server.answering import Answers
from taskq_broker.server.calls import OpenCall
from taskq_broker.server.directory import MachineDirectory
from taskq_broker.server.gate import Gate
from taskq_broker.server.handling import RequestHandler
from taskq_broker.server.identities import Sender
from taskq_broker.server.links import Answering, Links
from taskq_broker.server.logs import LogFetch
from taskq_broker.server.notices.outbox import Outbox
from taskq_broker.server.obeying import Commands
from taskq_broker.server.questions import AgentQuestion
from taskq_broker.server.retention import Retention
from taskq_broker.server.roster import Roster, addresses_of
from taskq_broker.server.streams import StreamOffer
from taskq_broker.server.timekeeping import Timekeeper, follow
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.config import Config
from taskq_protocol.messages.administration import Prune
from taskq_protocol.messages.attempts import Answer, Delivered, LogData, Sync
from taskq_protocol.messages.requests import (
    Command,
    Query,
)
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire.sessions import Hello, NewsBatch
from taskq_protocol.wire.sockets import parse_tcp

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0


class Broker:
    def __init__(
        self,
        ledger: Ledger,
        settings: Config,
        now: Instant,
        address: str | None = None,
        new_epoch: Callable[[], str] = lambda: os.urandom(6).hex(),
        pace: Pace | None = None,
        reread: Callable[[], Config] | None = None,
    ) -> None:
        self.handler = RequestHandler(ledger, address, settings, reread or (lambda: settings))
        self._health = self.handler.health
        self._ledger = ledger
        self._settings = self.handler.settings
        self._new_epoch = new_epoch
        self._gate = Gate(self._settings.accounts, self._on_call, self._on_agent_frame, address)
        self._pace = pace or Pace()
        self._directory = MachineDirectory()
        self._commands = Commands(self.handler, ledger, self._pace, self._roll_back)
        self._answers = Answers(self.handler, ledger, self._pace, self._roll_back)
        self._timekeeper = Timekeeper(now, new_epoch())
        self._retention = Retention(ledger, now.monotonic)
        self._next_tick = now.monotonic
        self._is_awaited = False  # the end of this round
        self._load(now)
        if ledger.was_restored():
            on_restored(self.cluster, ledger.restored_by())
            self._commit()

    @property
    def next_deadline(self) -> float:
        cluster, health = self.cluster, self._health
        busy = (
            self._commands.under_way
            or cluster.cascades
            or (cluster.scheduler.needs_pass and not health.notice)
        )
        if self._answers.under_way or (busy and not health.trouble):
            return self.cluster.now.monotonic
        calls = self.handler.waiters, self.handler.watches, self.handler.history
        deadline = min(self._next_tick, *(each.next_deadline for each in calls))
        return deadline if health.trouble else min(deadline, self._outbox.next_deadline)

    @property
    def has_only_heartbeats(self) -> bool:
        """If so, this round has nothing to store or decide, and may run on into the next."""
        return not (self._is_awaited or self.cluster.scheduler.needs_pass or self.cluster.changes)

    def admits(self, key: str) -> bool:
        if self.cluster.member(key) or self.cluster.standby(key):
            return True
        if self.handler.roster:
            self.handler.roster.glance()
            self.follow_roster()
        return self.cluster.standby(key) is not None

    def follow_roster(self) -> None:
        """Between rounds. Agents hear of a new head at once, since this one may not last."""
        roster = self.handler.roster
        if roster and roster.records is not self.cluster.head_records and self._take_heads(roster):
            self._links.tell_heads()

    def begin_round(self, now: Instant) -> None:
        # Time in which the broker was not listening is no node's silence.
        stall = now.monotonic - self.cluster.now.monotonic - _TICK_SECONDS
        for node in self.cluster.nodes.values() if stall > _TICK_SECONDS else ():
            node.heard_at += stall
        self.cluster.now = now
        self._pace.renew()
        jump = self._timekeeper.observe(self.cluster.clock, now)
        if jump and not self._health.trouble:  # or else the reload that ends it finds the jump
            follow(self.cluster, jump)

    def receive(self, sender: Sender, data: bytes) -> None:
        self._gate.receive(self.cluster, sender, data)

    def reload(self) -> None:
        """Within a round, for a signal. Only the log can say how that went."""
        self._is_awaited = True
        try:
            if self._health.trouble:
                raise self._health.refusal(written=False)
            for change in self._settings.reload(self.cluster, None).need_restart:
                log.warning("%s takes a restart", change.key)
        except TaskqError as error:
            log.error("nothing was reloaded: %s", error)
        except Exception as error:
            self._roll_back(error)

    def end_round(self) -> None:
        self._is_awaited = False
        try:
            ticking = self.cluster.now.monotonic >= self._next_tick
            if ticking:
                self._tick()
            if not self._health.trouble:
                self._go_on()
            if not self._health.trouble:
                self._commit()
                self._commands.send_replies()
                if ticking:
                    self._retention.run(self.cluster)
                    self._commit()
        except Exception as error:
            self._roll_back(error)
        self.cluster.paused = self._health.notice
        self._commands.send_replies()
        self._links.send_orders()
        self._answers.answer_all()
        self._links.send_orders()

    def stop(self) -> None:
        self.handler.switchboard.close()
        self.handler.uploads.close()
        usage = self.cluster.scheduler.fair_share.snapshot(self.cluster.now.wall)
        learned = self.cluster.scheduler.run_times.take_unsaved()
        if not self._health.trouble and not self.cluster.changes:  # which may follow a jump
            with suppress(*UNAVAILABLE):  # the next start can do without
                self._ledger.commit(
                    Changes(usage=usage, run_times=learned, clock=self.cluster.clock)
                )
                if not self.handler.roster:  # who wait for the lock meanwhile
                    self.handler.automatic_backups.finish(self.cluster.clock)

    def _load(self, now: Instant) -> None:
        address, clock = self.handler.address, self._ledger.clock(now.wall)
        is_new, jump = not clock.boot, self._timekeeper.observe(clock, now)
        self.cluster = Cluster(
            self._ledger,
            self._settings.roll_back(),
            now,
            epoch=self._new_epoch(),
            is_privileged=self._settings.accounts.is_privileged,
            host=address and parse_tcp(address)[0],
            pace=self._pace,
            clock=clock,
            directory=self._directory,
        )
        adopting.resume(self.cluster)
        if self.handler.roster:
            self._take_heads(self.handler.roster)
        singletons.settle(self.cluster)  # questions may come before any pass
        self._answers.use(self.cluster)
        self._links = Links(self.cluster, self._on_answer)
        self._commands.use(self.cluster, self._links)
        self._outbox = Outbox(self.cluster, self._ledger.notices)
        if self._health.trouble:
            return
        if jump:
            follow(self.cluster, jump)
        elif is_new:
            self.cluster.changes.clock = clock
        revoked_users.resume(self.cluster)
        on_revoked_since(self.cluster, self._ledger.revoked_elsewhere())

    def _take_heads(self, roster: Roster) -> bool:
        """Whether their addresses have changed."""
        self.cluster.head_records = records = roster.records
        heads = Heads(roster.term, roster.began, addresses_of(records))
        if is_news := heads != self.cluster.heads:
            self.cluster.heads = heads
        return is_news

    def _go_on(self) -> None:
        """With what earlier rounds left unfinished."""
        self._pace.renew()
        blocking.go_on(self.cluster)
        self._commands.go_on()

    def _commit(self) -> None:
        cluster = self.cluster
        cluster.paused = self._health.notice
        schedule(cluster)
        self._outbox.before_commit()
        if not (changes := cluster.changes):
            return
        changes.stamp = cluster.clock
        self._ledger.commit(changes)
        self.handler.watches.on_commit(changes)
        if changes.released_uploads:
            self.handler.uploads.sweep(changes.released_uploads)
        cluster.committed()
        self._settings.committed = cluster.settings
        for line in filter(None, (log_line(event) for _, event in changes.events)):
            log.info("%s", line if line.isprintable() else repr(line)[1:-1])

    def _commit_early(self) -> None:
        """Replies and orders still wait for the end of the round."""
        try:
            if not self._health.trouble:
                self._commit()
        except Exception as error:
            self._roll_back(error)

    def _roll_back(self, error: Exception) -> None:
        """Memory must not run ahead of disk. Agents reconcile, and clients ask again."""
        self._health.on_error(error)
        if not self._health.trouble:
            log.error("internal error; reloading the ledger", exc_info=error)
        self.handler.automatic_backups.abandon()
        self._load(self.cluster.now)
        # No node is connected, and the pass may be at fault.
        self.cluster.scheduler.needs_pass = False
        self._commands.answer_after_fault()

    def _tick(self) -> None:
        now = self.cluster.now.monotonic
        self._next_tick = now + _TICK_SECONDS
        self.handler.agent_requests.expire(now)
        self.handler.backups.expire(now)
        self.handler.switchboard.tend(self.cluster)
        self.handler.load.sample(self.cluster)
        if not self._health.trouble:
            self._health.tend(self.cluster.unfinished_by_user.total())
            self.handler.automatic_backups.tend(self.cluster.clock)
            self.handler.uploads.tend(self.cluster)
            if self.handler.roster:
                self.handler.roster.tend(self.cluster)
            self._links.close_silent()
            self._outbox.give_up_on_silent_nodes()
            for node in self.cluster.nodes.values():
                silence.on_silence(self.cluster, node)
        elif self._health.recover(now):
            self._load(self.cluster.now)

    def _on_agent_frame(self, sender: Sender, frame: Hello | NewsBatch) -> None:
        if self._health.trouble:  # agents keep their results until they can be stored
            return
        self._is_awaited |= isinstance(frame, Hello) or not self._links.is_routine(frame)
        try:
            if isinstance(frame, Hello):
                self._links.on_hello(sender, frame)
            else:
                self._links.on_batch(sender, frame)
        except Exception as error:
            self._roll_back(error)

    def _on_call(self, call: OpenCall, request: Command | Query) -> None:
        self._is_awaited = True
        if isinstance(request, Query):
            self._answers.add(call, request)
        elif isinstance(request, Prune):  # no other change may refer to what it deletes
            self._commit_early()
            self._commands.take(call, request)
            self._commit_early()
        else:
            self._commands.take(call, request)

    def _on_answer(self, node: str, news: Answering) -> None:
        if isinstance(news, Sync):
            self.handler.agent_requests.forget(node)
            self._outbox.on_sync(self.cluster.nodes[node])
            return
        if isinstance(news, Delivered):
            self._outbox.on_delivered(self.cluster.nodes[node], news)
            return
        match self.handler.agent_requests.take(node, news.ticket), news:
            case (call, LogFetch() as fetch), LogData() as data:
                fetch.deliver(call, data)
            case (call, StreamOffer() as offer), Answer() as answer:
                offer.deliver(call, answer)
            case (call, AgentQuestion() as question), Answer() as answer:
                self._commands.obey(call, lambda: question.result(self.cluster, answer))
