"""The executor that runs attempts on this machine."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import asdict

from taskq_agent.account import Account
from taskq_agent.executor import Declined, Tell
from taskq_agent.local import cgroups
from taskq_agent.local.arrivals import Arrivals
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.checkup import Checkups
from taskq_agent.local.claims import Claim
from taskq_agent.local.equipment import Equipment
from taskq_agent.local.hooks.subjects import subject_of
from taskq_agent.local.logs.log_service import LogService
from taskq_agent.local.meters import SURVEY_SECONDS
from taskq_agent.local.progress import as_held, news_of
from taskq_agent.local.readiness.probers import Probers
from taskq_agent.local.recovery import survivors
from taskq_agent.local.results import Results
from taskq_agent.local.uploads.copies import Copies
from taskq_agent.logs.age import LogAge
from taskq_agent.loop import Loop, Timer
from taskq_agent.settings import Settings
from taskq_agent.state import Identity
from taskq_protocol.host.home import Home
from taskq_protocol.messages.attempts import (
    DropLogs,
    FetchLog,
    Held,
    Launch,
    News,
    Report,
    SendSignal,
)
from taskq_protocol.messages.checkups import Checkup
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.streams import Attend

_CHECK_SECONDS = 0.2
_TIDY_SECONDS = 2.0
_RELAY_WAIT_SECONDS = 2.0


class LocalExecutor:
    """An attempt is one of the `arrivals`, then of the `attempts`, and then of the `results`."""

    def __init__(
        self, loop: Loop, home: Home, settings: Settings, identity: Identity, tree: cgroups.Cgroups
    ) -> None:
        self._loop, self._identity, self._settings = loop, identity, settings
        self._attempts: dict[str, LocalAttempt] = {}
        node = self._node = Equipment(
            loop, home, settings, identity, tree, self._attempts, self._on_node_change
        )
        self.log_age = LogAge(loop, home.agent_state, settings)
        self.copies = Copies(loop, home, settings.config, identity.name, self._tell)
        self._checkups = Checkups(loop, identity.name, home.agent_state, node.logs)
        self._probers = Probers(loop, node.users.account, self._tell)
        self._results = Results(node.health.faults, node.hooks, self._tell)
        self._arrivals = Arrivals(loop, node, self.copies, self._results, self._launch, self._tell)
        self._check_timer: Timer | None = None
        settings.on_change(self._on_node_change)

    def recover(self, tell: Tell) -> None:
        self._listener, node = tell, self._node
        self._log_service = LogService(
            self._loop, str(node.logs), self.log_age, node.users.account, self._logs_in_use, tell
        )
        grace = self._settings.machine.kill_grace
        found = list(survivors(node.spool, node.channels, self._identity, grace))
        node.hooks.recover({survivor.claim.key for survivor in found})
        for survivor in found:
            self._take_up(*survivor)
        self._check_attempts()
        self._adopt_attempts()
        self._loop.every(_TIDY_SECONDS, node.tidy)
        self._loop.every(SURVEY_SECONDS, lambda: node.meters.survey(self._attempts.values(), tell))

    def shut_down(self) -> None:
        """Ends every attempt with its own grace, and starts no other."""
        self._node.health.shut_down()
        self._arrivals.stop_all()
        for attempt in list(self._attempts.values()):
            attempt.shut_down()

    @property
    def busy(self) -> bool:
        return bool(self._attempts) or any(self._node.hooks.under_way())

    def close(self) -> None:
        self._node.close()

    def report(self) -> NodeReport:
        return self._node.report()

    def examine(self, then: Callable[[Checkup], None]) -> None:
        report = self.report()
        containers = list(self._node.offer.findings(self._identity.name, report))
        self._checkups.examine(report, lambda found: then(Checkup(found.findings + containers)))

    def held(self) -> list[Held]:
        return [
            *self._arrivals.held(),
            *(as_held(it, self._probers.latest(key)) for key, it in self._attempts.items()),
            *self._results.held(),
        ]

    def start(self, launch: Launch) -> None:
        key = launch.key
        if not (self._arrivals.get(key) or key in self._attempts or key in self._results):
            self._arrivals.add(launch)

    def go(self, key: str) -> None:
        if attempt := self._attempts.get(key):
            attempt.go()

    def renew_leases(self, heard_at: float) -> None:
        self._node.heard.note(heard_at)
        for attempt in self._attempts.values():
            if attempt.claim.lease is not None:
                attempt.renew_lease(self._node.heard.plus(attempt.claim.lease))

    def stop(self, key: str, grace: float | None) -> None:
        if self._arrivals.get(key):
            self._arrivals.stop(key)
        elif attempt := self._attempts.get(key):
            attempt.stop(grace)
        else:
            self._results.stop(key)

    def set_time_limit(self, key: str, seconds: float) -> None:
        if launch := self._arrivals.get(key):
            launch.time_limit = seconds
        elif attempt := self._attempts.get(key):
            attempt.set_time_limit(seconds)

    def send_signal(self, order: SendSignal) -> None:
        if attempt := self._attempts.get(order.key):
            attempt.orders.pass_on_signal({"serial": order.serial, **asdict(order.signal)})

    def forget(self, key: str) -> None:
        if self._results.forget(key):
            self._node.sweepers.once_swept(key, lambda: self._node.spool.remove_later(key))
            self._check_soon()

    def try_again(self) -> None:
        self._node.hooks.try_again()

    def fetch_log(self, order: FetchLog) -> None:
        self._log_service.obey(order)

    def drop_logs(self, order: DropLogs) -> None:
        self._log_service.obey(order)

    def drop_copies(self, user: str, names: list[str]) -> None:
        self.copies.drop(user, names)

    def open_visit(self, user: str, attend: Attend) -> socket.socket:
        attempt = self._attempts.get(attend.key)
        if attempt is None or attempt.claim.user != user:
            raise Declined(f"job {attend.job} is not running on {self._identity.name}")
        if visit := attempt.open_visit(attend.purpose):
            return visit
        why = "its keeper does not answer" if attempt.claim.channel else "an older taskq started it"
        if attempt.orphans:
            why = "it runs on, but its keeper has died"
        raise Declined(f"cannot enter job {attend.job}: {why}")

    def account(self, user: str) -> Account:
        """Raises Declined unless this node acts for `user`. For relays, which cannot ask again."""
        try:
            return self._node.users.account(user, wait=_RELAY_WAIT_SECONDS)
        except OSError as error:
            raise Declined(f"on {self._identity.name}, {error.strerror}") from None

    def _take_up(self, claim: Claim, amendable: bool, connection: socket.socket | None) -> None:
        attempt = LocalAttempt(claim, self._node.spool, self._on_change, amendable=amendable)
        self._attempts[claim.key] = attempt
        self._node.launcher.recover(claim)
        self._node.meters.recover(claim)
        if connection or claim.boot == self._identity.boot:
            attempt.recover(self._loop, connection)
        else:
            attempt.recover_from_earlier_boot()
        self._probers.follow(attempt)

    def _adopt_attempts(self) -> None:
        """Not one that is known only from its keeper: that is its user's word, in root's shell."""
        hooks, gpus = self._node.hooks, self._node.gpus
        for attempt in self._attempts.values() if hooks.adopts else ():
            if attempt.amendable and gpus.keys() >= {*attempt.claim.allocation.gpus}:
                hooks.adopt(subject_of(attempt.claim, attempt.claim.uid, gpus))

    def _launch(self, launch: Launch, account: Account) -> None:
        self._attempts[launch.key] = self._node.launcher.launch(launch, account, self._on_change)
        self._check_soon()

    def _check_soon(self) -> None:
        if self._check_timer is None:
            self._check_timer = self._loop.later(_CHECK_SECONDS, self._check_attempts)

    def _check_attempts(self) -> None:
        self._check_timer = None
        for attempt in list(self._attempts.values()):
            with suppress(OSError):
                attempt.check()
        self._node.launcher.maintain()
        self._node.spool.do_chores()
        if self._attempts:
            self._check_soon()

    def _on_change(self, attempt: LocalAttempt) -> None:
        self._probers.follow(attempt)
        if end := attempt.end:
            claim, node = attempt.claim, self._node
            del self._attempts[claim.key]
            self._results.add(attempt, end, node.meters.close(claim.key, end))
            node.launcher.release(claim, end)  # last: the outcome is read from the cgroup
        else:
            for news in news_of(attempt):
                self._tell(news)

    def _tell(self, news: News) -> None:
        self._listener(news)

    def _on_node_change(self) -> None:
        self._adopt_attempts()  # an epilog may be new, or the GPUs now known
        self._tell(Report(self.report()))

    def _logs_in_use(self) -> list[str]:
        claims = [attempt.claim for attempt in self._attempts.values()]
        return [os.path.basename(claim.copy_path or claim.log_path) for claim in claims]
