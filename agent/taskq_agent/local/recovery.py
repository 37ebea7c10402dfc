"""Finding the attempts of an earlier run of the agent, in the spool and with their keepers."""

import logging
import socket
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from taskq_agent.local.channels import Channels
from taskq_agent.local.claims import Claim, Unreadable
from taskq_agent.local.salvage import salvage
from taskq_agent.local.spool import Spool
from taskq_agent.state import Identity

log = logging.getLogger(__name__)


class Survivor(NamedTuple):
    claim: Claim
    amendable: bool  # the spool has its claim whole
    connection: socket.socket | None  # to its keeper


def survivors(
    spool: Spool, channels: Channels, identity: Identity, grace: float
) -> Iterator[Survivor]:
    claims, kept = spool.claims(), channels.survivors()
    for found in claims:
        keepers_word, connection = kept.pop(found.key, (None, None))
        if not isinstance(found, Unreadable):
            yield Survivor(found, True, connection)
            continue
        if keepers_word:
            found = found._replace(fields=msgspec.to_builtins(keepers_word), cut_short=False)
        if salvaged := salvage(found, spool, identity, grace):
            yield Survivor(salvaged, False, connection)
        else:
            spool.discard(found.key)
    for claim, connection in kept.values():
        log.warning("job %s has no claim in the spool; its keeper knows it", claim.job)
        yield Survivor(claim, False, connection)
