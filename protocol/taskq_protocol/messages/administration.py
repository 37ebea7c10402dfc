"""Requests about the cluster itself, rather than its jobs."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from taskq_protocol.messages.nodes import NodeName
from taskq_protocol.messages.specs import Count, Positive, Seconds

Key = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
MemberKind = Literal["node", "user"]

# Directory services give such names as `LAB\erin ng` and `LAB+erin`.
USER_NAME = r"\A\w[\w.@$\\+ -]{0,127}(?<! )\Z"
UserName = Annotated[str, Meta(pattern=USER_NAME)]


class _Request(Struct, tag=True, omit_defaults=True):
    pass


class Invite(_Request, kw_only=True):
    """Invites the `user` named, or else nodes."""

    user: UserName | None = None
    uses: Positive = 1
    seconds: Seconds
    address: str | None = None  # where the invited reach the broker, if not where it listens


class Invitation(Struct):
    token: str


class Join(_Request):
    """Sent with an invitation's key. A node names itself; a user's name is in the invitation."""

    key: Key
    name: NodeName | None = None


class Joined(Struct):
    name: str


class JoinAsHead(_Request):
    """From the agent of a head, on its broker's socket. Answered with HeadKey."""

    key: Key
    name: NodeName
    state_id: str
    has_joined: bool = False  # with a token and this key, so it wants no other
    system_accounts: tuple[str, ...] = ()  # of its machine


class Revoke(_Request):
    """`name` may start with `node:` or `user:`. Without one, all open invitations."""

    name: str | None = None


class Drain(_Request, kw_only=True):
    node: str
    gpu: Count | None = None
    drained: bool
    why: Annotated[str, Meta(max_length=256)] | None = None


class Done(Struct):
    message: str


class Reload(_Request):
    """The broker reads its config.toml again. Answered with Reconfigured."""


class ReloadNode(_Request):
    """That node's agent does the same."""

    node: NodeName


class SettingChange(Struct, frozen=True):
    key: str  # such as `broker.max_time`
    old: str | None  # None where it has no value
    new: str | None

    @property
    def section(self) -> str:
        return self.key.partition(".")[0]


class Reconfigured(Struct):
    applied: list[SettingChange] = []
    need_restart: list[SettingChange] = []


class ListMembers(_Request):
    pass


class MemberInfo(Struct, kw_only=True):
    kind: MemberKind
    name: str | None  # None in an invitation for nodes
    since: datetime
    uses_left: int | None = None  # of an invitation
    expires_at: datetime | None = None


class MemberList(Struct):
    members: list[MemberInfo]


class Prune(_Request):
    """Deletes some of the jobs that ended this long ago: the caller's, or with `everyone` all."""

    seconds: Seconds
    everyone: bool = False


class Pruned(Struct):
    jobs: int
    more: bool


class Backup(_Request):
    """A piece of a copy of the ledger. The first request with a new `id` has the copy made."""

    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,64}\Z")]
    offset: Count = 0


class BackupChunk(Struct):
    data: bytes = b""
    size: int | None = None  # of the whole; None until it is made


AdminCommand = Invite | Join | JoinAsHead | Revoke | Drain | Prune | Reload | ReloadNode
AdminQuery = ListMembers | Backup
