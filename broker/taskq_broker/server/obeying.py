"""Carrying out commands: each once, in steps where it is long, and answered after the commit."""

from collections.abc import Callable
from functools import partial

from taskq_broker.core.changes import Receipt
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests.commands import Begun
from taskq_broker.core.steps import Pace, Unfinished, step
from taskq_broker.ledger.store import Ledger
from taskq_broker.server.calls import OpenCall, encode_refusal, encode_result
from taskq_broker.server.errands import Errands
from taskq_broker.server.handling import RequestHandler
from taskq_broker.server.links import Links
from taskq_broker.server.questions import AgentQuestion
from taskq_protocol import limits
from taskq_protocol.errors import NotReady, Refused, TaskqError
from taskq_protocol.messages.requests import (
    Cancel,
    Command,
    Requeue,
    Retry,
    SignalJobs,
    Submit,
    SubmitMany,
    Update,
)
from taskq_protocol.wire import codec

_INTERNAL_ERROR = "the broker met an internal error"


class Commands:
    _cluster: Cluster
    _links: Links

    def __init__(
        self,
        handler: RequestHandler,
        ledger: Ledger,
        pace: Pace,
        roll_back: Callable[[Exception], None],
    ) -> None:
        self._handler, self._health, self._ledger = handler, handler.health, ledger
        self._pace, self._roll_back = pace, roll_back
        self._errands = Errands()
        # Calls that were errands, until they are answered while the ledger is well.
        self._in_steps: set[tuple[str, str]] = set()
        self._replies: list[tuple[OpenCall, bytes]] = []

    @property
    def under_way(self) -> bool:
        return bool(self._errands)

    def use(self, cluster: Cluster, links: Links) -> None:
        """At each reload."""
        self._cluster, self._links = cluster, links

    def take(self, call: OpenCall, request: Command) -> None:
        if self._errands.rejoin(call, self._cluster.now.monotonic):
            return
        if self._errands.are_too_many(call.caller.user):
            most = limits.LONG_REQUESTS_A_USER
            call.refuse(NotReady(f"{most} large requests of yours are still being carried out"))
        elif not self._handler.agent_requests.rejoin(call):
            self.obey(call, partial(self._begin, call, request))

    def obey(self, call: OpenCall, act: Callable[[], object]) -> None:
        try:
            reply = self._receipt(call.key)
            if self._health.gone or (reply is None and self._health.trouble):
                raise self._refusal(call, written=reply is not None)
            if reply is not None:
                self._ledger.check()  # no commit will, and it is as much an acknowledgement
            else:
                result = act()
                self._links.forget_removed()
                if isinstance(result, Unfinished):
                    self._in_steps.add(call.key)
                    self._errands.add(call, result.steps, self._cluster.now.monotonic)
                    return
                if isinstance(result, AgentQuestion):
                    self._handler.agent_requests.send(self._cluster, call, result)
                    return
                reply = encode_result(call.id, result)
                self._cluster.changes.receipts[call.key] = Receipt(self._cluster.clock.now, reply)
        except TaskqError as error:
            reply = encode_refusal(call.id, error)
        except Exception as error:
            self._errands.remove(call)
            self._roll_back(error)
            is_ours = not self._health.trouble
            refusal = self._health.refusal_for(error) if is_ours else self._refusal(call)
            reply = encode_refusal(call.id, refusal)
        self._errands.remove(call)
        self._replies.append((call, reply))

    def go_on(self) -> None:
        """With those that earlier rounds left unfinished."""
        for call, steps in self._errands.in_turn():
            self.obey(call, partial(step, self._pace, steps))
            if self._pace.is_late:
                return

    def send_replies(self) -> None:
        for call, reply in self._replies:
            call.recipient.send(reply)
            if not self._health.trouble:  # or its repeat would hear that nothing was changed
                self._in_steps.discard(call.key)
        self._replies.clear()

    def answer_after_fault(self) -> None:
        """What was not committed has not happened, and what was under way is given up."""
        calls = [*(call for call, _ in self._replies), *self._errands.abandon()]
        self._replies = [(call, self._reply_after_fault(call)) for call in calls]

    def _begin(self, call: OpenCall, request: Command) -> object:
        may_grow = isinstance(request, Update) and request.amendment
        if may_grow or isinstance(request, Submit | SubmitMany | Retry):
            self._health.require_room()
        if not isinstance(request, Cancel | Retry | Requeue | SignalJobs):
            return self._handler.obey(self._cluster, call.caller, request)
        # Other changes are simply done over if they are cut short, and these must know of it.
        key = f"{call.id}+", call.caller.user
        stored = self._receipt(key)
        if stored and not isinstance(request, Cancel):  # a job may have run again since
            raise _cut_short(request)
        begun = codec.unpack(stored, Begun) if stored else None
        result = self._handler.obey(self._cluster, call.caller, request, begun)
        if isinstance(result, Unfinished) and not stored:
            now = Begun(self._cluster.now.wall, self._cluster.clock.now)
            self._cluster.changes.receipts[key] = Receipt(now.steady, codec.pack(now))
        return result

    def _receipt(self, key: tuple[str, str]) -> bytes | None:
        """This round's, or else a committed one."""
        unsaved = self._cluster.changes.receipts.get(key)
        return unsaved.reply if unsaved else self._ledger.receipt(*key)

    def _reply_after_fault(self, call: OpenCall) -> bytes:
        stored = self._ledger.receipt(*call.key)
        if stored and not self._health.gone:
            return stored
        return encode_refusal(call.id, self._refusal(call, written=stored is not None))

    def _refusal(self, call: OpenCall, *, written: bool = False) -> Refused:
        """For a fault, which may have come after some of the call's steps were committed."""
        if call.key in self._in_steps:
            return Refused(
                f"{self._health.trouble or _INTERNAL_ERROR}, so this may be done only in part",
                "look at `taskq list`, and repeat it",
            )
        if self._health.trouble:
            return self._health.refusal(written=written)
        return NotReady(_INTERNAL_ERROR, "see its log")


def _cut_short(request: Command) -> Refused:
    if isinstance(request, Retry):
        hint = "look at `taskq list`, and retry what has yet to run, dependents too"
        return Refused("this retry was cut short", hint)
    return Refused("this request was cut short", "`taskq events` has the jobs it reached")
