"""What this machine offers, apart from its GPUs."""

import ipaddress
import os
import socket
import time
from contextlib import suppress

from taskq_agent.local.cgroups.allowance import Allowance
from taskq_protocol import __version__
from taskq_protocol.host.accounts import user_name
from taskq_protocol.host.config import AgentConfig
from taskq_protocol.host.home import Home
from taskq_protocol.messages import features
from taskq_protocol.messages.nodes import UNCOUNTED, NodeReport
from taskq_protocol.wire import names
from taskq_protocol.wire.keys import Credentials
from taskq_protocol.wire.sockets import parse_tcp

_LOOK_UP_SECONDS = 2.0


def describe_machine(
    home: Home,
    config: AgentConfig,
    allowance: Allowance,
    credentials: Credentials | None,
    *,
    personal: bool,
) -> NodeReport:
    resources = config.resources.items()
    return NodeReport(
        cpus=config.cpus or allowance.cpus,
        memory=int(config.mem or allowance.memory),
        resources={name: UNCOUNTED if n is True else int(n) for name, n in resources if n},
        version=__version__,
        features=features.of_a_node(),
        kill_grace=float(config.kill_grace),
        address=config.address or (credentials and _own_address(credentials)) or None,
        only_user=user_name(os.geteuid()) if personal or os.geteuid() else None,
        allow_root=config.allow_root or personal,
        epilog_seconds=float(config.epilog_timeout) if config.epilog else 0.0,
        lines_up=not (config.prolog or config.epilog),  # a hold would have to wait for them
        beside_broker=not credentials or home.hosts_broker or Home.of_system().hosts_broker,
    )


def state_devices(home: Home) -> tuple[int, ...]:
    """The file systems of the spool, and of any ledger on this machine."""
    devices = set()
    for folder in (home.spool, home.broker_state, Home.of_system().broker_state):
        with suppress(OSError):
            devices.add(folder.stat().st_dev)
    return tuple(devices)


def _own_address(credentials: Credentials) -> str | None:
    """The one that the broker is reached from, or None on the broker's own machine."""
    if not (broker := _any_head(credentials.addresses)):
        return socket.gethostname()
    host, port = parse_tcp(broker)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((host.strip("[]"), port))  # this picks a route, and sends nothing
        address: str = probe.getsockname()[0]
        return None if ipaddress.ip_address(address).is_loopback else address
    return socket.gethostname()  # the network is not up yet


def _any_head(addresses: tuple[str, ...]) -> str | None:
    """Of several, one whose name has gone with it must not hold up the agent's start."""
    if len(addresses) == 1:
        return addresses[0]
    for address in addresses:
        names.look_up(address)
    deadline = time.monotonic() + _LOOK_UP_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.01)
        if found := next(filter(None, map(names.in_numbers, addresses)), None):
            return found
    return None
