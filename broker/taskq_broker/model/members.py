"""The keys that may connect over TCP, as the ledger stores them."""

from msgspec import Struct

from taskq_protocol.messages.administration import MemberKind


class Member(Struct, kw_only=True, omit_defaults=True):
    """A node or a remote user, or, with `uses`, an invitation to become one."""

    kind: MemberKind
    name: str | None = None
    since: float
    uses: int | None = None
    expires_at: float | None = None
    head: str | None = None  # the address of the one whose own agent it is
    place: str | None = None  # of that head, since another machine may get its address
    system_accounts: tuple[str, ...] = ()  # of that head, which the leader's machine may lack

    @property
    def invitation(self) -> bool:
        return self.uses is not None

    def valid(self, now: float) -> bool:
        return self.expires_at is None or now < self.expires_at


class Revocation(Struct):
    """Of one key, which never becomes a member's again."""

    kind: MemberKind
    name: str
    last_number: int  # of all submissions, at that time
    unsettled: bool = False  # some of the user's jobs are yet to be dealt with
