"""What the rules ask the broker's machine about users. A slow server may have to answer."""

from collections.abc import Collection
from typing import NamedTuple, Protocol


class Identity(NamedTuple):
    exists: bool
    groups: frozenset[str] = frozenset()  # of those that were asked about, the user's
    unknown_groups: frozenset[str] = frozenset()  # and those that there are not


class Directory(Protocol):
    def look_up(self, user: str, groups: Collection[str]) -> Identity | None:
        """None until the answer has come. Raises NotReady if that takes too long."""


class NoDirectory:
    """For rules that run without a machine."""

    def look_up(self, user: str, groups: Collection[str]) -> Identity:
        return Identity(exists=False)
