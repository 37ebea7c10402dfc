"""The life of a broker on PostgreSQL: it stands by, leads for one term, and starts afresh."""

import logging
import os
import signal
import sys
import threading
from concurrent.futures import Future
from contextlib import closing
from typing import NoReturn

from msgspec.structs import replace

from taskq_broker.heads.lookout import Lookout, Stopped
from taskq_broker.heads.records import own_record
from taskq_broker.heads.standby_sockets import StandbySockets
from taskq_broker.heads.stepping_down import Restart
from taskq_broker.heads.term import Term
from taskq_broker.ledger.credentials import use_credentials_of
from taskq_broker.ledger.errors import LedgerError
from taskq_broker.ledger.postgresql.leadership import Candidate
from taskq_broker.ledger.postgresql.ledger import check_standby
from taskq_broker.serving import Process
from taskq_protocol.errors import ConfigError, TaskqError
from taskq_protocol.host.config import Config
from taskq_protocol.host.daemons import mark_managed
from taskq_protocol.host.home import Home
from taskq_protocol.host.spawning import own_command
from taskq_protocol.host.systemd import LEADING, TAKING_OVER
from taskq_protocol.wire.codec import Malformed
from taskq_protocol.wire.keys import KeyPair

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25
_FAREWELL_SECONDS = 1.0


def serve_as_head(home: Home, url: str, listen: str | None, settings: Config | None) -> None:
    """Until SIGTERM or SIGINT. It has no `settings` yet if it has just stepped down."""
    ignores_hangups = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    # These two change only by a restart, and stepping down is none.
    arguments = (url, listen or "", "nohup" * ignores_hangups, *home.arguments)
    environment = dict(os.environ)  # with systemd's variables still in it
    process = Process(home, listen)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    step_down = Restart(own_command(__name__, *arguments), environment, process.signals)
    try:
        if term := _Standby(process, url, settings, step_down).await_term():
            process.systemd.status(f"{LEADING}, in term {term.number}")
            process.serve(term.ledger, lambda: term.broker, term)
            term.end()
    except LedgerError as error:
        step_down(f"it cannot use the ledger ({error})")
    except Malformed as error:
        raise ConfigError(f"the ledger is damaged: {error}", "restore a backup") from None
    log.info("stopped; jobs run on")


def main(arguments: list[str]) -> NoReturn:
    """After a term."""
    url, listen, nohup, *home = arguments
    if nohup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        serve_as_head(Home.from_arguments(home), url, listen or None, None)
    except TaskqError as error:
        sys.exit(f"error: {error}")
    sys.exit(0)


class _Standby:
    def __init__(
        self, process: Process, url: str, settings: Config | None, step_down: Restart
    ) -> None:
        self._process, self._url, self._step_down = process, url, step_down
        self._keys = KeyPair.generate()  # never stored, so that no backup or old disk has it
        self._record = own_record(process.home, process.address, self._keys.public)
        self._lookout = Lookout(
            self._connect, self._record, settings, self._reread, is_patient=settings is None
        )
        self._term = Future[Term]()
        self._is_announced = False

    def await_term(self) -> Term | None:
        """None if it is told to stop first. Its sockets are served until the ledger is loaded."""
        process, lookout, signals = self._process, self._lookout, self._process.signals
        done, telling = os.pipe()
        self._term.add_done_callback(lambda _: os.close(telling))
        with closing(StandbySockets(process.home, process.listen, self._keys)) as sockets:
            threading.Thread(target=self._win, daemon=True).start()
            while not (self._term.done() or signals.received):
                sockets.serve(_LOOK_SECONDS, wake=[done, signals.descriptor])
                signals.take_reload()  # it reads its settings each second anyway
                lookout.enforce_deadline()
                status, keys, addresses, sockets.leader = lookout.view
                if keys:
                    sockets.set_heads(keys, addresses)
                if status:
                    self._announce(status)
                    sockets.why = status
                process.systemd.alive()
        os.close(done)
        if signals.received:
            lookout.stopping.set()
        try:
            return self._term.result(_FAREWELL_SECONDS)
        except (Stopped, TimeoutError):
            return None

    def _announce(self, status: str) -> None:
        systemd = self._process.systemd
        systemd.status(status)
        # One that takes over at once is ready when it serves, so that `install` sees it fail.
        if status != TAKING_OVER and not self._is_announced:
            self._is_announced = True
            mark_managed(self._process.home, "broker")
            systemd.ready()

    def _win(self) -> None:
        try:
            candidate = self._lookout.await_lock()
            settings = self._lookout.settings
            assert settings
            self._term.set_result(
                Term(self._process, self._url, candidate, self._record, settings, self._step_down)
            )
        except BaseException as error:
            self._term.set_exception(error)

    def _connect(self) -> Candidate:
        use_credentials_of(self._process.home)  # they may have come meanwhile
        candidate = Candidate(self._url)
        try:
            # One that was there before an upgrade stays, to tell of itself and pass calls on.
            if not (self._lookout.is_patient and candidate.is_outdated()):
                check_standby(candidate.connection, self._url, self._process.home.ledger)
        except BaseException:
            candidate.close()
            raise
        return candidate

    def _reread(self) -> Config:
        """With the keys that take a restart as they are in force."""
        read = self._process.reread()
        listen = read.broker.listen and self._process.listen
        return replace(read, broker=replace(read.broker, ledger=self._url, listen=listen))
