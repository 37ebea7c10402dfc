"""The attendant of an `srun` or `salloc` that is outside its batch job."""

from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.local.attendants.attendant import attend
from taskq_agent.local.attendants.holding import hold
from taskq_protocol.errors import Refused
from taskq_protocol.messages.steps import Describe, Release
from taskq_protocol.wire.steps import LOCAL, bridge, connect_here
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.tether import Tie


def main(_arguments: list[str]) -> None:
    attend(_serve)


def _serve(stream: Stream, assignment: Assignment) -> None:
    if (request := stream.receive(Tie | Describe | Release)) is None:
        return
    if not (connected := connect_here(assignment.attend.key)):
        raise Refused(f"job {assignment.attend.job} has ended, or is not a batch job")
    if isinstance(request, Tie):
        hold(connected, stream, f"{assignment.attend.key}/{request.name}")
    else:
        with Stream(connected, LOCAL) as steward:
            steward.send(request)
            bridge(stream, steward)
