"""The attendant of an `srun` whose stream broke: it leads to the one that holds its tether."""

from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.local.attendants.attendant import attend
from taskq_protocol.errors import Refused
from taskq_protocol.wire.steps import bridge, call_here
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.tether import Tie


def main(_arguments: list[str]) -> None:
    attend(_serve)


def _serve(stream: Stream, assignment: Assignment) -> None:
    if not (holder := call_here(f"{assignment.attend.key}/{stream.expect(Tie).name}")):
        raise Refused(f"that step of job {assignment.attend.job} has ended")
    with holder:
        bridge(stream, holder)
