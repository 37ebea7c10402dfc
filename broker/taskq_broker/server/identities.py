"""Who a message is from, and what they may do."""

import os
import pwd
from collections.abc import Collection
from typing import NamedTuple, Protocol

from taskq_broker.model.callers import Caller
from taskq_broker.server.calls import Recipient
from taskq_protocol.host.accounts import is_a_system_uid, user_name
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Returned


class Sender(Recipient, Protocol):
    @property
    def credential(self) -> int | str:
        """A uid on this machine, or a public key."""


class ThroughNode(NamedTuple):
    """A client whose agent forwards its calls."""

    agent: Recipient
    address: bytes  # by which the agent knows the client

    def send(self, data: bytes) -> bool:
        return self.agent.send(codec.encode(Returned(self.address, data)))


class Accounts:
    """The users of the broker's machine."""

    def __init__(self, admins: Collection[str]) -> None:
        self.admins = admins

    def caller(self, uid: int) -> Caller:
        user = user_name(uid)
        return Caller(user, admin=uid in (0, os.geteuid()) or user in self.admins)

    def caller_on_another_head(self, user: str, *, is_root: bool) -> Caller:
        is_admin = is_root or user in self.admins or user == user_name(os.geteuid())
        return Caller(user, admin=is_admin)

    def is_privileged(self, user: str) -> bool:
        """Whether a job that ran here as `user` could administer taskq or the machine."""
        try:
            uid = pwd.getpwnam(user).pw_uid
        except (KeyError, ValueError):
            return user in self.admins or user == user_name(os.geteuid())
        return is_a_system_uid(uid) or user in self.admins or self.caller(uid).admin
