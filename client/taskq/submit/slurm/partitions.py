"""Partitions: the sets of nodes in the broker's settings, each tag, and `all`."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from taskq_protocol.messages.nodes import NodeInfo

EVERY_NODE = "all"


class Partition(NamedTuple):
    name: str
    nodes: tuple[str, ...]
    is_default: bool = False
    is_tag: bool = False
    default_time: int | None = None  # in seconds, and the same for all
    max_time: int | None = None


def machines(nodes: Sequence[NodeInfo]) -> list[NodeInfo]:
    return [node for node in nodes if node.kind == "local"]


def tags_of(node: NodeInfo) -> list[str]:
    return [name for name, count in node.resources.items() if count is None]


def default_name(nodes: Sequence[NodeInfo]) -> str:
    return next(filter(None, (node.default_partition for node in nodes)), EVERY_NODE)


def _time_limits(nodes: Sequence[NodeInfo]) -> tuple[int | None, int | None]:
    if not nodes:
        return None, None
    default, most = nodes[0].default_time_seconds, nodes[0].max_time_seconds
    return ceil(default) if default else None, ceil(most) if most else None


def partitions_of(nodes: Sequence[NodeInfo]) -> list[Partition]:
    """Those that have a node, by name. A set hides a tag of its name."""
    tags: dict[str, list[str]] = {}
    sets: dict[str, list[str]] = {}
    for node in machines(nodes):
        for name in tags_of(node):
            tags.setdefault(name, []).append(node.name)
        for name in node.partitions:
            sets.setdefault(name, []).append(node.name)
    default = default_name(nodes)
    everything = {EVERY_NODE: [node.name for node in machines(nodes)]}
    members = (everything if default == EVERY_NODE else {}) | tags | sets
    limits = _time_limits(machines(nodes))
    return [
        Partition(name, tuple(its), name == default, name in tags and name not in sets, *limits)
        for name, its in sorted(members.items())
    ]
