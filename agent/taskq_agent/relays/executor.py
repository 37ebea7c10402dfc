"""The executor that hands attempts to another scheduler."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, SupportsFloat

from msgspec.structs import replace

from taskq_agent.account import Account
from taskq_agent.executor import Declined, Tell
from taskq_agent.logs.pieces import LOG_NAME
from taskq_agent.loop import Loop
from taskq_agent.relays.calls import ReadLog
from taskq_agent.relays.definition import Definition
from taskq_agent.relays.grace import KINDS_THAT_SIGNAL
from taskq_agent.relays.lanes import Lanes
from taskq_agent.relays.store import Record, Store
from taskq_agent.relays.user_queue import UserQueue
from taskq_agent.relays.workers import Worker
from taskq_agent.uploads.store import HeadStore
from taskq_protocol.messages.attempts import (
    Allocation,
    DropLogs,
    FetchLog,
    HandedBack,
    Held,
    Launch,
    LogData,
    Relayed,
    Report,
    SendSignal,
)
from taskq_protocol.messages.features import ARRAY_LIMIT, of_running
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.values import images

_LOG_SECONDS = 18.0  # less than the broker waits
_LOG_READS_QUEUED = 32


class _Stranded(NamedTuple):
    record: Record
    why: str  # its user cannot be acted for


class RelayExecutor:
    """Each user has a queue, and a worker for logs, so that neither holds up the other."""

    def __init__(
        self,
        loop: Loop,
        definition: Definition,
        store: Store,
        account_of: Callable[[str], Account],
        machine: NodeReport,
        keep_logs: SupportsFloat,
        uploads: HeadStore | None = None,
    ) -> None:
        self._uploads = uploads
        self.definition, self.store = definition, store
        self._loop, self._account_of, self._keep_logs = loop, account_of, keep_logs
        self._report = NodeReport(
            cpus=0,
            memory=0,
            resources=definition.settings.resources,
            features=_features(definition),
            only_user=definition.owner or machine.only_user,
            allow_root=machine.allow_root,
            beside_broker=machine.beside_broker,
        )
        self._queues: dict[str, UserQueue] = {}
        self._readers: dict[str, Worker] = {}
        self._declined: dict[str, HandedBack] = {}
        self._stranded: dict[str, _Stranded] = {}
        self._postponed: dict[str, Launch] = {}  # until the directory of users answers
        self._stops: set[str] = set()  # of those that are stranded

    def recover(self, tell: Tell) -> None:
        self._tell = tell
        records = self.store.records()
        # The broker sends again what the backend is known not to have.
        self.store.delete(each.key for each in records if not (each.handle or each.result))
        for record in records:
            if record.handle or record.result:
                self._recover(record)

    def redefine(self, definition: Definition) -> None:
        self.store.define(definition)
        self.definition = definition
        resources, features = definition.settings.resources, _features(definition)
        self._report = replace(self._report, resources=resources, features=features)
        for reader in self._readers.values():
            reader.definition = definition
        for queue in self._queues.values():
            queue.redefine(definition)

    def close(self) -> None:
        self._stranded.clear()
        self._postponed.clear()
        for queue in self._queues.values():
            queue.close()
        for reader in self._readers.values():
            reader.close()
        self.store.close()

    def report(self) -> NodeReport:
        return self._report

    def held(self) -> list[Held]:
        nothing = Allocation()
        return [
            *(held for queue in self._queues.values() for held in queue.held()),
            *(Held(key, launch.allocation) for key, launch in self._postponed.items()),
            *(Held(key, nothing, result) for key, result in self._declined.items()),
            *(Held(k, nothing, None, Relayed(k, None, it.why)) for k, it in self._stranded.items()),
        ]

    def start(self, launch: Launch) -> None:
        if (
            launch.key in self._stranded
            or launch.key in self._postponed
            or self._holder(launch.key)
        ):
            return
        try:
            self._queue(launch.user).start(launch)
        except Declined as declined:
            if declined.unfit:
                self._hand_back(HandedBack(launch.key, str(declined), unfit=True))
            else:
                self._postponed[launch.key] = launch
                self._tell(Relayed(launch.key, None, str(declined)))
                self._loop.later(1.0, lambda: self._resume(launch.key))
        else:  # they count against an array's %limit
            for record in [it.record for it in self._stranded.values()]:
                if record.user == launch.user:
                    self._try_again(record)

    def go(self, key: str) -> None:
        """Never given: however many nodes it spans there, a relayed attempt has one placement."""

    def renew_leases(self, heard_at: float) -> None:
        """It has none: only the other scheduler can say that a relayed attempt is over."""

    def stop(self, key: str, grace: float | None) -> None:
        if queue := self._holder(key):
            queue.stop(queue.attempts[key], grace)
        elif self._postponed.pop(key, None):
            self._hand_back(HandedBack(key, "it was stopped"))
        elif key in self._stranded:
            self._stops.add(key)

    def set_time_limit(self, key: str, seconds: float) -> None:
        """Never a new one: the broker refuses to change the limit of a job that a relay holds."""

    def send_signal(self, order: SendSignal) -> None:
        """Never given: only batch jobs take signals, and no relay takes those."""

    def forget(self, key: str) -> None:
        self._declined.pop(key, None)
        if queue := self._holder(key):
            queue.forget(queue.attempts[key])

    def fetch_log(self, order: FetchLog) -> None:
        def answer(result: LogData | Exception) -> None:
            data = LogData(ticket=0, error=str(result)) if isinstance(result, Exception) else result
            self._tell(replace(data, ticket=order.ticket))

        try:
            account = self._account(order.user)
        except Declined as declined:
            answer(declined)
            return
        if order.user not in self._readers:
            worker = Worker(self._loop, self.definition, account, seconds=_LOG_SECONDS)
            self._readers[order.user] = worker
        if self._readers[order.user].backlog < _LOG_READS_QUEUED:  # or else the client asks again
            self._readers[order.user].ask(ReadLog(order), LogData, answer)

    def drop_logs(self, order: DropLogs) -> None:
        with suppress(Declined):
            self._queue(order.user).drop_logs(filter(LOG_NAME.fullmatch, order.names))

    def drop_copies(self, user: str, names: list[str]) -> None:
        with suppress(Declined):
            self._queue(user).drop_copies(names)

    def _hand_back(self, news: HandedBack) -> None:
        self._declined[news.key] = news
        self._tell(news)

    def _resume(self, key: str) -> None:
        if launch := self._postponed.pop(key, None):
            self.start(launch)

    def _recover(self, record: Record) -> None:
        """A directory service may be down just now, and the job must not be taken for lost."""
        try:
            self._queue(record.user).recover(record)
        except Declined as declined:
            self._stranded[record.key] = _Stranded(record, str(declined))
            self._loop.later(30.0, lambda: self._try_again(record))
        else:
            self._stranded.pop(record.key, None)

    def _try_again(self, record: Record) -> None:
        if record.key in self._stranded:
            self._recover(record)
        if record.key in self._stops:
            self._stops.remove(record.key)
            self.stop(record.key, None)

    def _account(self, user: str) -> Account:
        if self.definition.owner not in (None, user):
            raise Declined(f"the relay belongs to {self.definition.owner}", unfit=True)
        return self._account_of(user)

    def _queue(self, user: str) -> UserQueue:
        if user not in self._queues:
            account = self._account(user)
            lock = self.store.folder / f"{account.uid}.lock"
            lanes = Lanes(self._loop, self.definition, account, lock)
            self._queues[user] = UserQueue(
                self._loop, lanes, self.store, self._tell, self._keep_logs, self._uploads
            )
            self._queues[user].on_trouble = self._on_trouble
        return self._queues[user]

    def _holder(self, key: str) -> UserQueue | None:
        return next((queue for queue in self._queues.values() if key in queue.attempts), None)

    def _on_trouble(self) -> None:
        """Of a shared relay, only the trouble that all its users have."""
        troubles = {queue.trouble for queue in self._queues.values() if queue.attempts}
        notice = troubles.pop() if len(troubles) == 1 else None
        if notice != self._report.notice:
            self._report = replace(self._report, notice=notice)
            self._tell(Report(self._report))


def _features(definition: Definition) -> tuple[str, ...]:
    has_pyxis = definition.findings.has_pyxis
    takes = ("image", "mount") if has_pyxis else ("image",) * (definition.spec.kind == "volcengine")
    runs = [of_running(images.REGISTRY, with_gpus=each) for each in (False, True) if takes]
    signals = ("signal",) * (definition.spec.kind in KINDS_THAT_SIGNAL)
    uploads = ("upload",) * (definition.spec.kind != "volcengine")
    return ("group", "stdin", "setup", "away_home", ARRAY_LIMIT, *signals, *uploads, *takes, *runs)
