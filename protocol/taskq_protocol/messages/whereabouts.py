"""Where the brokers of a cluster are, and which of them leads."""

from msgspec import Struct


class WhoLeads(Struct, tag=True):
    """A leader answers with Heads, and a standby with StandingBy."""


class ShowHeads(Struct, tag=True):
    """The same as a query, which agents and standbys pass on. Answered with Heads."""


class Heads(Struct, tag=True, frozen=True, omit_defaults=True):
    """The leader's word. That of a broker on SQLite, which has no term, is empty."""

    term: int = 0
    began: float = 0.0  # the term, by the database's clock, since those of heads may differ
    addresses: tuple[str, ...] = ()

    def is_behind(self, known: "Heads") -> bool:
        """A lower term that began later is no old leader's: the database has been restored."""
        return 0 < self.term < known.term and self.began <= known.began

    def follows(self, known: "Heads") -> bool:
        is_another = (self.term, self.began) != (known.term, known.began)
        return self.term > 0 and is_another and not self.is_behind(known)


class StandingBy(Struct, tag=True, frozen=True):
    addresses: tuple[str, ...]  # where else to ask


class HeadKey(Struct, kw_only=True):
    """Answers JoinAsHead."""

    broker_key: str
    head: str  # the address of the agent's own
    heads: Heads
