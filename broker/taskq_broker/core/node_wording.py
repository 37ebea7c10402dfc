"""Refusals that several requests have in common, about the nodes that they name or need."""

from taskq_protocol.errors import NotReady, Refused


def unknown_node(name: str, kind: type[Refused] = Refused) -> Refused:
    return kind(f"there is no node named {name}", "see `taskq nodes`")


def driver_awaited() -> NotReady:
    return NotReady("the GPU driver has not answered yet", "see `taskq nodes`")
