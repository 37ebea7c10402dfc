"""What the agent needs of anything that runs attempts."""

from collections.abc import Callable
from typing import Protocol

from taskq_protocol.messages.attempts import DropLogs, FetchLog, Held, Launch, News, SendSignal
from taskq_protocol.messages.nodes import NodeReport

Tell = Callable[[News], None]


class Declined(Exception):
    """The attempt cannot start here now, or, if `unfit`, ever."""

    def __init__(self, why: str, *, unfit: bool = False) -> None:
        super().__init__(why)
        self.unfit = unfit


class Executor(Protocol):
    """No method blocks. What comes of one is passed to the `Tell` given to `recover`.

    Every order may be given twice, or for an attempt that is not held.
    """

    def recover(self, tell: Tell) -> None:
        """Takes up the attempts that an earlier run of the agent left."""

    def report(self) -> NodeReport: ...

    def held(self) -> list[Held]:
        """Every attempt from `start` until `forget`. One that is left out may be sent again."""

    def start(self, launch: Launch) -> None: ...

    def go(self, key: str) -> None:
        """Starts an attempt that was reported Ready, now that all its placements are."""

    def stop(self, key: str, grace: float | None) -> None: ...

    def renew_leases(self, heard_at: float) -> None:
        """The broker has what was sent at this time on the monotonic clock. Leases run from it."""

    def set_time_limit(self, key: str, seconds: float) -> None: ...

    def send_signal(self, order: SendSignal) -> None: ...

    def forget(self, key: str) -> None: ...

    def fetch_log(self, order: FetchLog) -> None: ...

    def drop_logs(self, order: DropLogs) -> None: ...

    def drop_copies(self, user: str, names: list[str]) -> None:
        """Of that user's uploads, with what jobs wrote there."""
