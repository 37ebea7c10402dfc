"""Finding the broker."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from taskq.personal import PersonalServer
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.home import Home
from taskq_protocol.wire.keys import Credentials, load_credentials
from taskq_protocol.wire.sockets import AnyDealer
from taskq_protocol.wire.unix_dealer import UnixDealer

if TYPE_CHECKING:
    from taskq_protocol.wire.bearings import Bearings

Folder = str | os.PathLike[str] | None


class Route(NamedTuple):
    """The way to one broker: with a `login` over TCP, or else through a socket in `home`."""

    home: Home
    server: PersonalServer | None = None  # if it is ours to start
    login: Credentials | None = None

    def connect(self) -> AnyDealer:
        if self.login:
            from taskq_protocol.wire.roving_dealer import RovingDealer  # only CURVE needs ZeroMQ

            return RovingDealer(self._bearings(self.login))
        if self._has_two_ways:
            from taskq_protocol.wire.head_dealer import HeadDealer

            return HeadDealer(self.home.broker_socket, self.home.agent_socket)
        return UnixDealer(self.home.client_socket)

    def is_served_by(self, dealer: AnyDealer) -> bool:
        """One that was made before this machine's agent knew of other heads would never move."""
        return not (isinstance(dealer, UnixDealer) and self._has_two_ways)

    @property
    def has_heads(self) -> bool:
        """Whether another broker may take the place of one that is missing."""
        if self.login:
            return self._bearings(self.login).has_heads
        if self.server:
            return False
        if self.home.knows_heads or not self.home.hosts_broker:
            return self.home.knows_heads
        from taskq_protocol.host.config import load_config

        try:
            return load_config(self.home.config_file).broker.ledger is not None
        except ConfigError:
            return False

    @property
    def broker_address(self) -> str:
        """For a stream, which passes through no agent: a TCP address, or the path of a socket."""
        if self.login:
            return self._bearings(self.login).reached
        if self.home.client_socket == self.home.broker_socket:
            return str(self.home.broker_socket)
        return self.home.marker("joined").read_text()

    @property
    def identity(self) -> str:
        """Of its queue. Unlike the text of the route, it stays when another head takes over."""
        return self.login.address if self.login else str(self.home.state)

    @property
    def remedy(self) -> str:
        """For a broker that is not ours to start, and does not answer."""
        if self.login:
            return "check the network; or use `taskq --personal`, or `taskq logout`"
        role = "broker" if self.home.client_socket == self.home.broker_socket else "agent"
        if self.home.is_system:
            return f"see `systemctl status taskq-{role}`, or use `taskq --personal`"
        return f"start it with `taskq {role}`"

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle may be stored or sent anywhere, so it holds no key."""
        return _unpickled_route, (self.home, self.server, self.login is not None)

    def __str__(self) -> str:
        if self.login:
            return " or ".join(self._bearings(self.login).addresses)
        return str(self.home.client_socket)

    @property
    def _has_two_ways(self) -> bool:
        """On a head, or on one that has been retired and whose agent has stayed."""
        home = self.home
        return not self.server and home.knows_heads and home.client_socket == home.broker_socket

    def _bearings(self, login: Credentials) -> "Bearings":
        from taskq_protocol.wire.bearings import of_login

        return of_login(login, self.home.login_key)


def _unpickled_route(home: Home, server: PersonalServer | None, logged_in: bool) -> Route:
    return Route(home, server, load_credentials(home.login_key) if logged_in else None)


def personal_home(folder: Folder = None) -> Home:
    return _named_home(folder) or Home.of_user()


def own_home(folder: Folder = None) -> Home:
    """For a user's own files: the personal home, unless the one that is named is someone else's."""
    home = personal_home(folder)
    with suppress(OSError, ConfigError):
        if home.config_file.parent.stat().st_uid != os.geteuid():
            home = Home.of_user()
    return home


def daemon_home(*, system: bool = False) -> Home:
    """Where `taskq broker` and `taskq agent` run. Root's serve the whole machine."""
    if system:
        return Home.of_system()
    return _named_home(None) or (Home.of_system() if os.geteuid() == 0 else Home.of_user())


def find_route(folder: Folder = None, *, personal: bool = False) -> Route:
    """A home that is named comes first, then a login, this machine's daemons, and one's own."""
    home = personal_home(folder)
    if not personal:
        if login := load_credentials(home.login_key):
            return Route(home, login=login)
        if not _named_home(folder) and _is_managed(Home.of_system()):
            return Route(Home.of_system())
    return Route(home) if _is_managed(home) else Route(home, PersonalServer(home))


def _named_home(folder: Folder) -> Home | None:
    return Home.at(folder) if folder else Home.from_environment()


def _is_managed(home: Home) -> bool:
    return os.path.exists(home.marker("managed"))
