"""The work that nodes do not want for now, since their prologs have failed for it."""

from typing import NamedTuple

from taskq_protocol.messages.nodes import Bar
from taskq_protocol.values.ids import JobId


class Barred(NamedTuple):
    """One bar, as it bears on a submission."""

    job: str | None  # or else all of them
    node: str
    why: str

    def covers(self, job: JobId) -> bool:
        return self.job is None or self.job == str(job)


class Bars:
    """They are the nodes' own to set and to lift, so nothing here has a clock or is stored."""

    def __init__(self) -> None:
        self._by_node: dict[str, tuple[Bar, ...]] = {}  # of the few that have any

    def replace(self, node: str, bars: tuple[Bar, ...]) -> set[str]:
        """Returns the users whose bars have changed."""
        before = self._by_node.pop(node, ())
        if bars:
            self._by_node[node] = bars
        return {bar.user for bar in set(before) ^ set(bars)}

    def on(self, user: str, number: int) -> tuple[Barred, ...]:
        if not self._by_node:
            return ()
        return tuple(
            Barred(bar.job, node, f"on {node}, {bar.why}")
            for node, bars in self._by_node.items()
            for bar in bars
            if bar.user == user and (bar.job is None or bar.job.partition("_")[0] == str(number))
        )
