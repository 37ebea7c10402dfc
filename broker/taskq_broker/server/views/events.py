"""Events as clients are shown them. Of another user's job, what is not named here is left out."""

from typing import Any

from msgspec.structs import asdict

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.callers import Caller
from taskq_broker.server.views.privacy import public_message, sees_all_of
from taskq_protocol.messages import events
from taskq_protocol.messages.history import EventInfo
from taskq_protocol.messages.relays import relay_node, shown_name
from taskq_protocol.values.moments import moment

_PUBLIC = {
    *("tasks", "held", "changed", "attempt", "nodes", "by", "act", "waste", "for_job", "booking"),
    *("state", "reason", "exit_code", "signal", "project"),
}
_OF_AN_OUTCOME = ("reason", "message", "exit_code", "signal")
_FOR_EVERYONE = (
    events.JobEvent,
    events.NodeEvent,
    events.HeadEvent,
    events.JobsPruned,
    events.LedgerRestored,
)


def event_view(
    cluster: Cluster, viewer: Caller, stored: events.StoredEvent, owner: str | None
) -> EventInfo | None:
    """None if the viewer may not know of it at all. `owner` is that of its job."""
    cursor, at, event = stored
    if not (viewer.admin or _is_open_to(viewer, event)):
        return None
    details = asdict(event)
    info = EventInfo(cursor=cursor, at=moment(at), type=str(event.__struct_config__.tag))
    if isinstance(event, events.JobEvent):
        info.job, info.user = str(details.pop("job")), owner
        details = _of_a_job(details)
        if not sees_all_of(cluster, viewer, owner):
            details = _public(details)
    elif isinstance(event, events.NodeEvent):
        info.node = shown_name(details.pop("node"))
    info.details = details
    return info


def _is_open_to(viewer: Caller, event: events.Event) -> bool:
    """Members, invitations and other users' relays are for administrators."""
    if isinstance(event, events.NodeEvent):
        name = shown_name(event.node)
        return event.node in (name, relay_node(None, name), relay_node(viewer.user, name))
    return isinstance(event, _FOR_EVERYONE)


def _of_a_job(details: dict[str, Any]) -> dict[str, Any]:
    details.pop("user", None)
    if details.get("project", "") is None:
        del details["project"]
    if outcome := details.pop("outcome", None):
        details |= {name: getattr(outcome, name) for name in _OF_AN_OUTCOME}
    if "nodes" in details:
        details["nodes"] = list(map(shown_name, details["nodes"]))
    return details


def _public(details: dict[str, Any]) -> dict[str, Any]:
    public = {name: value if name in _PUBLIC else None for name, value in details.items()}
    if "message" in details:
        public["message"] = public_message(
            details["reason"], details["message"], details.get("exit_code"), details.get("signal")
        )
    return public
