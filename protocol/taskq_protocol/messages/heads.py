"""The machines whose brokers share a ledger in PostgreSQL, as users see them."""

from typing import Literal

from msgspec import Struct

HeadRole = Literal["leader", "standby", "down"]


class HeadInfo(Struct, kw_only=True):
    name: str  # its host's, which need not be unique
    role: HeadRole
    address: str | None = None
    version: str
    term: int | None = None  # the leader's
    message: str | None = None  # since when it is down, or why a standby could not lead

    @property
    def title(self) -> str:
        return f"{self.name} ({self.address})" if self.address else self.name
