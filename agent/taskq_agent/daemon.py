"""The agent's process."""

import logging
import os
import time

import zmq

from taskq_agent import children
from taskq_agent.local.executor import LocalExecutor
from taskq_agent.loop import Loop
from taskq_agent.reporter import Reporter
from taskq_agent.state import load_identity
from taskq_agent.uplink import Uplink
from taskq_protocol import __version__, sockets
from taskq_protocol.attempts import Goodbye
from taskq_protocol.config import load_config
from taskq_protocol.daemons import StopSignal, run_supervised, take_role
from taskq_protocol.home import Home

log = logging.getLogger(__name__)

# A node that joins with its GPUs known spares its first users a wrong picture.
_FIRST_SAMPLE_SECONDS = 1.5


def serve(home: Home, *, name: str | None = None, personal: bool = False) -> None:
    """Runs the agent of `home` until SIGTERM or SIGINT."""
    config = load_config(home.config_file).agent
    stop = StopSignal()
    take_role(home, "agent", personal=personal)
    os.chdir("/")
    identity = load_identity(home.agent_state, name)
    log.info("taskq %s runs node %s", __version__, identity.name)

    loop = Loop()
    loop.watch(stop.descriptor, lambda: None)
    loop.every(1.0, children.reap)
    executor = LocalExecutor(loop, home, config, identity, personal=personal)
    uplink = Uplink(loop, lambda: sockets.dealer(sockets.ipc_address(home.broker_socket)))
    reporter = Reporter(identity, executor, uplink, lambda: os.urandom(8).hex())
    executor.recover(reporter.tell)

    patience = loop.later(_FIRST_SAMPLE_SECONDS, lambda: None)
    while executor.report().probing and time.monotonic() < patience.due and not stop.received:
        loop.turn()
    uplink.open(
        on_frame=lambda frame: reporter.on_frame(frame, time.monotonic()),
        on_drop=lambda: reporter.end_session("the connection closed"),
    )
    while not stop.received:
        loop.turn()
        reporter.flush(time.monotonic())

    reporter.tell(Goodbye())
    reporter.flush(time.monotonic())
    executor.close()
    uplink.close(linger_ms=200)
    zmq.Context.instance().destroy()
    log.info("stopped; jobs run on")


def main(arguments: list[str]) -> None:
    run_supervised(lambda home: serve(home, personal=True), arguments)
