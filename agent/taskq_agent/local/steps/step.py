"""What a launch needs of each of its steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

from taskq_agent.account import Account
from taskq_agent.local.claims import Claim
from taskq_agent.local.keepers import Keeper
from taskq_agent.local.records import End
from taskq_protocol.messages.attempts import Launch
from taskq_protocol.messages.nodes import Enforcement


@dataclass(slots=True)
class Draft:
    """A launch on its way through the steps, each of which fills in its share."""

    launch: Launch
    account: Account
    claim: Claim  # all that the keeper is told, and all that outlives the agent
    keeper: Keeper | None = None
    descriptors: list[int] = field(default_factory=list)  # the keeper holds them to the job's end


class Step(ABC):
    """It runs in the agent's loop, with the agent's rights, so it never touches a job's path."""

    @abstractmethod
    def prepare(self, draft: Draft) -> None:
        """Raises Declined if the attempt cannot start here, or OSError if none could."""

    def enforcement(self) -> Iterable[Enforcement]:
        """Asked for each report of the node, so it answers from memory."""
        return ()

    def recover(self, claim: Claim) -> None:  # noqa: B027
        """Takes up what an earlier run of the agent prepared."""

    def maintain(self) -> None:  # noqa: B027
        """Called a few times a second while there are attempts."""

    def release(self, claim: Claim, end: End | None) -> None:  # noqa: B027
        """Follows every `prepare`, even one that raised, and every `recover`.

        `end` is None if the launch failed. Otherwise the attempt's last process is gone.
        """
