"""`taskq book` and `taskq unbook`."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from taskq_broker.core import booked_room
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.membership import check_user, projects_of
from taskq_broker.core.node_wording import unknown_node
from taskq_broker.core.steps import Steps
from taskq_broker.core.time_limits import limits_for
from taskq_broker.model.bookings import Booking
from taskq_broker.model.callers import Caller
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.reasons.booking_wording import describe
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, NotReady, Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import USER_NAME, Done
from taskq_protocol.messages.bookings import Book, Unbook
from taskq_protocol.messages.specs import Begin
from taskq_protocol.values.moments import moment
from taskq_protocol.values.units import counted, format_duration, too_long

# Or preemptible jobs would be back in its room at the moment for which they were stopped.
_KEPT_CLEAR_SECONDS = 600.0
# A client takes a moment between reading --from and --until.
_ROUNDING_SECONDS = 1.0
# A booking keeps out jobs without a time limit from the moment that it is made.
_FURTHEST_AHEAD_SECONDS = 7 * 86400.0

_Holder = tuple[str | None, str | None]  # the user and the project


def on_book(cluster: Cluster, caller: Caller, request: Book) -> Steps[Booking]:
    user, project = yield from _holder(cluster, caller, request)
    theirs = [] if caller.admin else (yield from projects_of(cluster, caller.user))
    node, now = _node(cluster, request), cluster.now.wall
    start, end = _period(request, now)
    booking = Booking(
        id=cluster.bookings.last_id + 1,
        node=node.name,
        gpus=request.gpus and tuple(sorted(set(request.gpus))),
        user=user,
        project=project,
        by=caller.actor,
        start=start,
        end=end,
        start_moves=start == now or bool(request.start and request.start.delay is not None),
        end_moves=request.end.delay is not None,
        steady_end=end - cluster.clock.skew,
        max_grace=float(cluster.config.max_grace),
    )
    if start > now or booked_room.is_lent(cluster, booking):
        booking = replace(booking, kept_clear=_KEPT_CLEAR_SECONDS)
    others = cluster.bookings.unfinished(now)
    if clash := next(filter(booking.overlaps, others), None):
        raise Refused(
            f"that overlaps another booking: {describe(clash, now)}", "see `taskq bookings`"
        )
    if not caller.admin:
        own = [each for each in others if each.user == caller.user]
        _check_time(cluster, booking, own)
        _check_gpus(cluster, booking, own, theirs)
    cluster.bookings.last_id = cluster.changes.last_booking = booking.id
    booked_room.put(cluster, booking)
    period = (moment(each).isoformat(timespec="seconds") for each in (start, end))
    cluster.record(
        events.Booked(node.name, caller.actor, booking.id, booking.gpus, user, project, *period)
    )
    return booking


def on_unbook(cluster: Cluster, caller: Caller, request: Unbook) -> Done:
    if (booking := cluster.bookings.get(request.id)) is None:
        if request.id <= cluster.bookings.last_id:
            raise Refused(f"booking {request.id} has already ended", "see `taskq bookings`")
        raise Refused(f"there is no booking {request.id}", "see `taskq bookings`")
    if not caller.admin and booking.user != caller.user:
        raise Refused(
            f"booking {booking.id} is for {booking.holder}, and you can end only your own",
            "ask an administrator",
        )
    booked_room.drop(cluster, booking)
    cluster.record(events.Unbooked(booking.node, caller.actor, booking.id))
    return Done(f"ended booking {booking.id}, of {booking.room} for {booking.holder}")


def _holder(cluster: Cluster, caller: Caller, request: Book) -> Steps[_Holder]:
    if request.maintenance and request.holder:
        raise InvalidInput("--maintenance books for nobody", "leave out --for, or --maintenance")
    if not caller.admin:
        if not cluster.config.max_booking:
            raise Refused(
                "only an administrator can book",
                "ask one to, or to set max_booking under [broker], which lets users book",
            )
        if request.maintenance or request.holder not in (None, caller.user, f"user:{caller.user}"):
            raise Refused("you can book only for yourself", f"say --for {caller.user}")
        return caller.user, None
    if request.maintenance:
        return None, None
    if request.holder is None:
        raise InvalidInput("say whom it is for", "add --for USER, --for PROJECT or --maintenance")
    return (yield from _identify(cluster, request.holder))


def _identify(cluster: Cluster, text: str) -> Steps[_Holder]:
    kind, _, name = (
        text.partition(":") if text.startswith(("user:", "project:")) else ("", "", text)
    )
    user, nearest = None, None
    if kind != "project" and re.fullmatch(USER_NAME, name):
        try:
            yield from check_user(cluster, name)
            user = name
        except NotReady:
            raise
        except Refused as unknown:
            nearest = unknown.hint
    projects = () if kind == "user" else cluster.settings.projects
    project = name if name in projects else None
    if user and project:
        raise Refused(
            f"{name} is both a user and a project", f"say --for user:{name} or --for project:{name}"
        )
    if not (user or project):
        known = f"the projects are {', '.join(projects)}" if projects else None
        hint = " ".join(filter(None, (nearest, known))) or None
        raise Refused(f"there is no {kind or 'user or project'} named {name}", hint)
    return user, project


def _node(cluster: Cluster, request: Book) -> Node:
    node = cluster.nodes.get(request.node)
    if node is None or node.relay:
        if any(each.relay and each.shown_name == request.node for each in cluster.nodes.values()):
            raise Refused(f"{request.node} is a relay, whose own scheduler shares out its room")
        raise unknown_node(request.node)
    indices = sorted({gpu.index for gpu in node.report.gpus})
    if missing := [index for index in request.gpus or () if index not in indices]:
        has = f"its GPUs are {','.join(map(str, indices))}" if indices else "it has none"
        raise Refused(
            f"{node.name} has no GPU {missing[0]}; {has}",
            "GPUS in NODE:GPUS are indices, as in 0 or 0,1 or 0-3, and not a count",
        )
    return node


def _period(request: Book, now: float) -> tuple[float, float]:
    """A duration runs from now, whatever the client's clock says."""

    def instant(given: Begin) -> float:
        return given.at if given.delay is None else now + given.delay

    start, end = max(now, instant(request.start)) if request.start else now, instant(request.end)
    if end - now > limits.DURATION_SECONDS:
        raise too_long("--until: the wait")
    if end <= now:
        raise InvalidInput("--until is not in the future", "give a time to come")
    if end <= start + _ROUNDING_SECONDS / 2:
        raise InvalidInput(
            f"--until, in {format_duration(end - now)}, "
            f"is not after --from, in {format_duration(start - now)}",
            "a duration counts from now for both, and a time of day is the next such",
        )
    return start, end


def _check_time(cluster: Cluster, new: Booking, own: Sequence[Booking]) -> None:
    """For one who is no administrator, as is the next."""
    most, now = cluster.config.max_booking or 0, cluster.now.wall
    if len(own) >= limits.BOOKINGS_A_USER:
        raise Refused(f"a user may have {limits.BOOKINGS_A_USER} bookings", "end one first")
    if (total := _time_booked([*own, new], now)) > most + _ROUNDING_SECONDS:
        already = f", with the {format_duration(_time_booked(own, now))} that you have" * bool(own)
        raise Refused(
            f"a user may book {format_duration(most)} (max_booking), "
            f"and this makes {format_duration(total)}{already}",
            "book less, or ask an administrator",
        )
    if new.start > now + _FURTHEST_AHEAD_SECONDS and not limits_for(cluster.config).default:
        raise Refused(
            f"a user may book {format_duration(_FURTHEST_AHEAD_SECONDS)} ahead, "
            "since others' jobs without --time cannot start there meanwhile",
            "ask an administrator to book it, or to set default_time under [broker]",
        )


def _check_gpus(
    cluster: Cluster, new: Booking, own: Sequence[Booking], projects: Sequence[str]
) -> None:
    """Nobody keeps from others more than their own jobs could hold."""
    policy, gpus = cluster.scheduler.policy, _most_gpus(cluster, new, own)
    maxima = [most for name in projects if (most := policy.project(name).max_gpus) is not None]
    if (quota := policy.user_quota(new.by)) and gpus > quota.most:
        rule = quota.rule
    elif projects and len(maxima) == len(projects) and gpus > sum(maxima):
        rule = f"{' and '.join(projects)} may hold {counted(sum(maxima), 'GPU')} (max_gpus)"
    else:
        return
    raise Refused(
        f"{rule}, and this would book {gpus} for you at once",
        f"name fewer, as in {new.node}:{(new.gpus or (0,))[0]}",
    )


def _time_booked(bookings: Sequence[Booking], now: float) -> float:
    """For how long, from now on, any of them is in force."""
    total, reached = 0.0, now
    for each in sorted(bookings, key=lambda each: each.start):
        total += max(0.0, each.end - max(each.start, reached))
        reached = max(reached, each.end)
    return total


def _most_gpus(cluster: Cluster, new: Booking, own: Sequence[Booking]) -> int:
    """At any moment of the new one. A MIG instance counts as a GPU, as it does for jobs."""

    def count(booking: Booking) -> int:
        gpus = cluster.nodes[booking.node].report.gpus
        return sum(gpu.state != "excluded" and booking.covers([gpu.index]) for gpu in gpus)

    moments = {new.start, *(each.start for each in own if new.start < each.start < new.end)}
    return count(new) + max(
        sum(count(each) for each in own if each.start <= moment < each.end) for moment in moments
    )
