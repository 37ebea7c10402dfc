"""What only an agent can know or do. The broker asks it on a user's behalf, with an `Ask`."""

from msgspec import Struct

from taskq_protocol.messages.nodes import NodeName, NodeReport
from taskq_protocol.messages.notices import Letter
from taskq_protocol.messages.relays import RelayProfile, RelaySpec
from taskq_protocol.messages.streams import Attend


class _Question(Struct, tag=True, omit_defaults=True):
    pass


class OpenRelay(_Question):
    """Check the settings as the user, and then keep them. Answered with RelayOpened."""

    spec: RelaySpec
    in_use: bool = False  # the relay exists and holds jobs


class RelayOpened(Struct):
    profile: RelayProfile
    report: NodeReport
    notes: list[str] = []


class CloseRelay(_Question):
    """Answered with whether there was such a relay."""

    name: NodeName
    shared: bool = False


class CheckRelay(_Question):
    """Try its backend as the user, and change nothing. Answered with a Checkup."""

    name: NodeName
    shared: bool = False


class CheckMachine(_Question):
    """Answered with a Checkup."""


class ReloadConfig(_Question):
    """Read config.toml again. Answered with Reconfigured, or refused with nothing changed."""


class SendTest(_Question):
    """Answered with the problem, or None."""

    letter: Letter


Question = SendTest | OpenRelay | CloseRelay | CheckRelay | CheckMachine | ReloadConfig | Attend
