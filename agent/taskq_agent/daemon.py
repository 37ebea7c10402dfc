"""The agent's process."""

import logging
import os
import time

import zmq

from taskq_agent import children, farewells
from taskq_agent.answering import answer
from taskq_agent.local.attendants.starting import Attendants
from taskq_agent.local.cgroups import Cgroups
from taskq_agent.local.devices.logins import open_gpus_to_logins
from taskq_agent.local.executor import LocalExecutor
from taskq_agent.local.machine import describe_machine
from taskq_agent.loop import Loop
from taskq_agent.notices.couriers import Couriers
from taskq_agent.relays.hosting import Relays
from taskq_agent.session.following import Following, destination_of
from taskq_agent.session.reporter import BrokerFrame, Reporter
from taskq_agent.settings import Settings
from taskq_agent.state import Identity, check_name, load_identity
from taskq_agent.state_copies import mark_place, refuse_a_copy
from taskq_agent.systemd_tools import is_going_down
from taskq_protocol import __version__
from taskq_protocol.errors import ConfigError, Refused
from taskq_protocol.host.config import load_config
from taskq_protocol.host.daemons import (
    ReloadSignal,
    make_public_folder,
    mark_managed,
    run_supervised,
    take_role,
)
from taskq_protocol.host.files import write_durably
from taskq_protocol.host.home import Home
from taskq_protocol.host.systemd import STILL_TRYING, Notifier
from taskq_protocol.messages.attempts import Goodbye, Reloaded
from taskq_protocol.wire import codec, joining
from taskq_protocol.wire.keys import load_credentials
from taskq_protocol.wire.uplink import Uplink

log = logging.getLogger(__name__)

# A node that joins with its GPUs known spares its first users a wrong picture.
_FIRST_SAMPLE_SECONDS = 1.5
_CHECK_LINK_SECONDS = 5.0


def enrol(home: Home, *, token: str | None = None, name: str | None = None) -> Identity:
    """Gives the node of `home` its name and, with a token, its key. It can be repeated."""
    make_public_folder(home.state)
    refuse_a_copy(home.agent_state)
    credentials = load_credentials(home.node_key)
    if token:
        wanted = check_name(name) or load_identity(home.agent_state, None).name
        credentials = joining.join(token, "node", home.node_key, wanted)
    if credentials:
        write_durably(home.marker("joined"), credentials.address.encode(), 0o644)
    if credentials and name not in (None, credentials.name):
        raise Refused(
            f"this node joined as {credentials.name}",
            f"to rename it, run `taskq revoke {credentials.name}` there, and join again",
        )
    return load_identity(home.agent_state, credentials.name if credentials else name)


def retire() -> None:
    """Undoes what the installed agent did to the machine, and no later one may be there to undo."""
    open_gpus_to_logins()


def serve(
    home: Home, *, token: str | None = None, name: str | None = None, personal: bool = False
) -> None:
    """Runs the agent of `home` until SIGTERM or SIGINT. SIGHUP reloads its settings."""
    config = load_config(home.config_file).agent
    if token:  # first, so that a bad token leaves the home as it was
        enrol(home, token=token, name=name)
    systemd, stop = Notifier(), ReloadSignal()
    take_role(home, "agent")
    # A personal server's broker is copied with its agent, so the two make a cluster of their own.
    identity = load_identity(home.agent_state, name) if personal else enrol(home, name=name)
    if not personal:
        mark_place(home.agent_state)
        mark_managed(home, "agent")
    credentials = None if personal else load_credentials(home.node_key)
    os.chdir("/")
    log.info("taskq %s runs node %s", __version__, identity.name)

    loop = Loop()
    loop.every(1.0, children.reap)
    cgroups = Cgroups(identity.state_id, isolation=config.isolation)
    allowance = cgroups.allowance
    settings = Settings(
        home,
        config,
        lambda it: describe_machine(home, it, allowance, credentials, personal=personal),
    )
    executor = LocalExecutor(loop, home, settings, identity, cgroups)
    destination = destination_of(loop, home, credentials, personal=personal)
    uplink = Uplink(loop, destination, codec.Decoder[BrokerFrame](BrokerFrame), pings=False)
    reporter = Reporter(identity, executor, uplink, lambda: os.urandom(8).hex())
    reporter.earlier_farewell = farewells.load(home.agent_state)
    executor.recover(reporter.tell)
    relays = Relays(
        loop,
        home.agent_state / "relays",
        destination,
        executor,
        executor.log_age,
        identity.seat,
        executor.copies.store,
    )
    couriers = Couriers(loop, home, executor.account, reporter.tell)
    reporter.on_delivery = couriers.obey
    reporter.on_try_again = executor.try_again
    following = Following(
        loop, home, identity, settings, uplink, reporter, has_joined=credentials is not None
    )
    attendants = Attendants(loop, lambda: following.streams, identity.name)
    reporter.on_ask = lambda ask: answer(
        ask, reporter.tell, executor, relays, couriers, attendants, settings
    )
    loop.watch(stop.descriptor, lambda: _on_signal(stop, settings, reporter))

    patience = loop.later(_FIRST_SAMPLE_SECONDS, lambda: None)
    while executor.report().probing and time.monotonic() < patience.due and not stop.received:
        loop.turn()
    uplink.open(
        on_frame=lambda frame: reporter.on_frame(frame, time.monotonic()),
        on_drop=lambda: reporter.end_session("the connection closed"),
    )
    relays.recover()
    loop.every(_CHECK_LINK_SECONDS, lambda: _check_link(reporter, uplink))

    def turn() -> None:
        loop.turn()
        reporter.flush(time.monotonic())
        systemd.status(reporter.status)
        relays.flush(time.monotonic())
        systemd.alive()

    systemd.ready()
    while not stop.received:
        turn()
    if going_down := executor.busy and is_going_down(home):
        executor.shut_down()
        while executor.busy:
            systemd.still_stopping()
            turn()

    reporter.tell(Goodbye())
    reporter.flush(time.monotonic())
    farewells.leave(home.agent_state, reporter.farewell())
    relays.close()
    executor.close()
    uplink.close(linger_ms=200)
    zmq.Context.instance().destroy()
    log.info("stopped; %s", "its jobs have ended" if going_down else "jobs run on")


def main(arguments: list[str]) -> None:
    run_supervised(lambda home: serve(home, personal=True), arguments)


def _on_signal(signals: ReloadSignal, settings: Settings, reporter: Reporter) -> None:
    if signals.take_reload():
        try:
            reporter.tell(Reloaded(tuple(each.key for each in settings.reload().applied)))
        except ConfigError as error:
            log.error("nothing was reloaded: %s", error)


def _check_link(reporter: Reporter, uplink: Uplink[BrokerFrame]) -> None:
    if uplink.key_refused:
        reporter.complain("the broker refuses this node's key; join again with a new invitation")
    elif not reporter.answered:
        reporter.complain(f"no broker answers at {uplink.destination}; {STILL_TRYING}")
