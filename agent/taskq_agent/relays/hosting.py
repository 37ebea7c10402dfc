"""The relays of one agent. Each has a session of its own, as if it were one more node."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, SupportsFloat

from msgspec.structs import replace

from taskq_agent.account import Account
from taskq_agent.loop import Loop
from taskq_agent.relays.calls import Check
from taskq_agent.relays.definition import CheckResult, Definition, OwnOptions
from taskq_agent.relays.executor import RelayExecutor
from taskq_agent.relays.store import Store, discard, load_definition, stored_folders
from taskq_agent.relays.workers import Worker
from taskq_agent.session.reporter import BrokerFrame, Reporter
from taskq_agent.state import Identity
from taskq_agent.uploads.store import HeadStore
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.messages.attempts import Goodbye
from taskq_protocol.messages.checkups import Checkup, Finding
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.questions import CheckRelay, CloseRelay, OpenRelay, RelayOpened
from taskq_protocol.messages.relays import BACKEND_TROUBLE, RelaySpec, relay_node
from taskq_protocol.wire import codec
from taskq_protocol.wire.destination import Destination
from taskq_protocol.wire.uplink import Uplink

log = logging.getLogger(__name__)

_CHECK_SECONDS = 25.0  # less than a client waits
_LOCATORS = {
    **dict.fromkeys(("slurm", "pyslurm"), ("HOME", "SLURM_CONF", "SLURM_CONF_SERVER")),
    "gridengine": ("HOME", "SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT"),
    "volcengine": ("VOLC_REGION",),
}
_frames = codec.Decoder[BrokerFrame](BrokerFrame)


class HostNode(Protocol):
    """The node that the relays run on, whose rules on users are theirs too."""

    def report(self) -> NodeReport: ...

    def account(self, user: str) -> Account:
        """Raises Declined unless the node acts for `user`."""


class _Hosted(NamedTuple):
    executor: RelayExecutor
    reporter: Reporter
    uplink: Uplink[BrokerFrame]


class Relays:
    def __init__(
        self,
        loop: Loop,
        folder: Path,
        destination: Destination,
        node: HostNode,
        keep_logs: SupportsFloat,
        seat: str | None,
        uploads: HeadStore,
    ) -> None:
        self._uploads = uploads
        self._loop, self._folder, self._destination = loop, folder, destination
        self._node, self._keep_logs, self._seat = node, keep_logs, seat
        self._hosted: dict[str, _Hosted] = {}

    def recover(self) -> None:
        for folder in stored_folders(self._folder):
            try:
                self._host(load_definition(folder), Store(folder))
            except (TaskqError, OSError, sqlite3.Error) as error:
                log.error("cannot load the relay in %s: %s", folder, error)

    def add(self, user: str, question: OpenRelay, reply: Callable[[object], None]) -> None:
        spec = question.spec
        account = self._checker(user, spec.shared)
        OwnOptions.read(spec.options)
        owner = None if spec.shared else user
        draft = Definition(id=os.urandom(4).hex(), owner=owner, spec=spec)
        draft = self._as_successor(draft)
        if refusal := self._objection(draft, in_use=question.in_use):
            raise refusal
        worker = Worker(self._loop, draft, account, seconds=_CHECK_SECONDS)

        def on_checked(result: CheckResult | TaskqError) -> None:
            worker.close()
            if isinstance(result, TaskqError):
                reply(result)
                return
            if refusal := self._objection(draft):  # a job may have come during the check
                reply(refusal)
                return
            try:
                executor = self._keep(replace(draft, findings=result))
            except (OSError, sqlite3.Error) as error:
                reply(Refused(f"the agent cannot store the relay: {error}"))
            else:
                profile = executor.definition.profile
                reply(RelayOpened(profile, executor.report(), list(result.notes)))

        worker.ask(Check(), CheckResult, on_checked)

    def check(self, user: str, question: CheckRelay, reply: Callable[[object], None]) -> None:
        name, again = question.name, "correct that, or run `taskq relay add` again"
        hosted = self._hosted.get(relay_node(None if question.shared else user, name))
        if hosted is None:
            raise Refused("its agent has no record of it", "run `taskq relay add` again")
        definition, account = hosted.executor.definition, self._checker(user, question.shared)
        worker = Worker(self._loop, definition, account, seconds=_CHECK_SECONDS)

        def on_checked(result: CheckResult | TaskqError) -> None:
            worker.close()
            if isinstance(result, TaskqError):
                found = Finding(
                    "relays", "fault", f"{name}: {result.message}", result.hint or again
                )
            elif notice := hosted.executor.report().notice:
                notice = BACKEND_TROUBLE if question.shared else notice
                found = Finding("relays", "warning", f"{name}: {notice}", "it retries by itself")
            else:
                found = Finding("relays", "ok", f"{name} reaches {definition.spec.kind}")
            reply(Checkup([found]))

        worker.ask(Check(), CheckResult, on_checked)

    def remove(self, user: str, question: CloseRelay) -> bool:
        hosted = self._hosted.pop(
            relay_node(None if question.shared else user, question.name), None
        )
        if hosted:
            hosted.executor.close()
            hosted.uplink.close()
            discard(hosted.executor.store.folder)
        return hosted is not None

    def flush(self, now: float) -> None:
        for hosted in self._hosted.values():
            hosted.reporter.flush(now)

    def close(self) -> None:
        for executor, reporter, uplink in self._hosted.values():
            reporter.tell(Goodbye())
            reporter.flush(time.monotonic())
            executor.close()
            uplink.close(linger_ms=200)

    def _checker(self, user: str, shared: bool) -> Account:
        """`sudo taskq relay add --shared` must work on a node that runs nothing as root."""
        barred = shared and user == "root" and not self._node.report().allow_root
        return self._node.account("nobody" if barred else user)

    def _objection(self, draft: Definition, *, in_use: bool = False) -> Refused | None:
        hosted = self._hosted.get(draft.node)
        if not (hosted and (in_use or hosted.executor.held())):
            return None
        before, after = _place(hosted.executor.definition.spec), _place(draft.spec)
        if changed := next((key for key in before if before[key] != after.get(key)), None):
            name = draft.spec.name
            return Refused(
                f"{name} has unfinished jobs, so it must go on leading to the same place",
                f"keep {changed} as it was, or add a relay of another name",
            )
        return None

    def _as_successor(self, draft: Definition) -> Definition:
        """A relay keeps its id, unless it starts or ceases to cross.

        The broker puts whole environments in launches for one that does not cross. It opens a
        session only for the id that it knows, so no such launch can reach one that does.
        """
        hosted = self._hosted.get(draft.node)
        if hosted and hosted.executor.definition.spec.crosses == draft.spec.crosses:
            return replace(draft, id=hosted.executor.definition.id)
        return draft

    def _keep(self, draft: Definition) -> RelayExecutor:
        definition, hosted = self._as_successor(draft), self._hosted.get(draft.node)
        if hosted is None:
            store = Store(self._folder / definition.id)
            store.define(definition)
            return self._host(definition, store)
        if definition.id == hosted.executor.definition.id:
            hosted.executor.redefine(definition)
            return hosted.executor
        store = Store(hosted.executor.store.folder)
        store.define(definition)
        farewell = hosted.reporter.farewell()  # so that launches on their way are made anew
        hosted.executor.close()
        hosted.uplink.close()
        executor = self._host(definition, store)
        self._hosted[definition.node].reporter.earlier_farewell = farewell
        return executor

    def _host(self, definition: Definition, store: Store) -> RelayExecutor:
        node = self._node
        executor = RelayExecutor(
            self._loop,
            definition,
            store,
            node.account,
            node.report(),
            self._keep_logs,
            self._uploads,
        )
        uplink = Uplink(self._loop, self._destination, _frames, pings=False)
        # Its attempts run elsewhere, so a reboot of this machine is nothing to them.
        identity = Identity(
            definition.node, state_id=definition.id, boot=definition.id, seat=self._seat
        )
        reporter = Reporter(identity, executor, uplink, lambda: os.urandom(8).hex())
        reporter.on_heads = self._destination.learn
        executor.recover(reporter.tell)
        uplink.open(
            on_frame=lambda frame: reporter.on_frame(frame, time.monotonic()),
            on_drop=lambda: reporter.end_session("the connection closed"),
        )
        self._hosted[definition.node] = _Hosted(executor, reporter, uplink)
        return executor


def _place(spec: RelaySpec) -> dict[str, str | None]:
    """What decides where a relay looks for its jobs."""
    variables = () if spec.ssh else _LOCATORS[spec.kind]
    keys = ("folder", "clusters", "endpoint", "region", "ProjectName")
    return {
        "--kind": spec.kind,
        "--ssh": spec.ssh,
        **{f"the option {key}": spec.options.get(key) or None for key in keys},
        **{f"${name}": spec.environment.get(name) for name in variables},
    }
