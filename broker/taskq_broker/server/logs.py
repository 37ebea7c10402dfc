"""Reading a log: the broker asks the node that has it, and passes the piece on."""

from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.callers import Caller
from taskq_broker.server.calls import OpenCall
from taskq_broker.server.queries import JobReader
from taskq_protocol import limits
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.messages.attempts import FetchLog, LogData, LogExtent
from taskq_protocol.messages.relays import shown_name
from taskq_protocol.messages.requests import LogChunk, ReadLog
from taskq_protocol.values.units import counted, format_size
from taskq_protocol.wire.sessions import SILENCE_SECONDS

_SHORTENED = (
    f"a line longer than {format_size(limits.LOG_LINE_BYTES)} is shown by its end, "
    "and may hide those before it; leave out --tail for all of the log"
)


@dataclass(frozen=True, slots=True)
class LogFetch:
    node: str
    owner: str
    log: LogExtent
    request: ReadLog
    chunk: LogChunk  # all of the answer but the text

    patience: ClassVar[float] = 20.0

    def order(self, serial: int, caller: str) -> FetchLog:
        """The log is read with its owner's rights, whoever asks."""
        offset, tail, times = self.request.offset, self.request.tail, self.request.times
        return FetchLog(
            ticket=serial, user=self.owner, log=self.log, offset=offset, tail=tail, times=times
        )

    def overdue(self) -> NotReady:
        return NotReady(f"{shown_name(self.node)} is slow to read the log")

    def deliver(self, call: OpenCall, news: LogData) -> None:
        if news.error:
            call.refuse(Refused(f"cannot read the log on {shown_name(self.node)}: {news.error}"))
        else:
            chunk = replace(
                self.chunk, data=news.data, offset=news.offset, more=news.more, times=news.times
            )
            chunk.rest = news.rest if call.caller.user == self.owner else None
            call.answer(replace(chunk, note=_SHORTENED) if news.shortened else chunk)


def read_log(
    cluster: Cluster, reader: JobReader, caller: Caller, request: ReadLog
) -> LogChunk | LogFetch:
    """The answer if there is no log yet, or else what to ask of its node."""
    id = reader.named_by(request.id)
    submission = reader.submission(id)
    if submission.user != caller.user and not caller.admin:
        raise Refused(
            f"job {id} belongs to {submission.user}",
            "only its owner or an administrator can read its log",
        )
    if submission.template.is_array and id.task is None:
        raise Refused(f"job {id} is an array", f"name one task, as {id}_INDEX")
    job = reader.job(submission, id)
    widths = (len(attempt.placements) for attempt in job.attempts)  # --nodes may have been updated
    if request.rank >= (nodes := max([submission.spec_of(job).nodes or 1, *widths])):
        raise Refused(f"job {id} runs on {counted(nodes, 'node')}", "ranks count from 0")
    latest = len(job.attempts)
    number = request.attempt or latest
    chunk = LogChunk(latest_attempt=latest or None, job_ended=job.ended)
    # A follower may ask for an attempt that was handed back, and is yet to be made again.
    if number > latest + (not job.ended):
        raise Refused(f"job {id} has had {counted(latest, 'attempt')}, not {number}")
    if not 0 < number <= latest:
        return chunk

    attempt = job.attempts[number - 1]
    if request.rank >= (nodes := len(attempt.placements)):
        if not attempt.relayed:
            raise Refused(f"attempt {number} of job {id} ran on {counted(nodes, 'node')}")
        raise Refused(f"job {id} was relayed, so all its nodes share one log", "leave out --rank")
    placement = attempt.placements[request.rank]
    node, name = cluster.nodes.get(placement.node), shown_name(placement.node)
    chunk.attempt, chunk.attempt_ended = number, attempt.outcome is not None
    if placement.log is None:
        if node and node.relay and attempt.remote_id:
            note = node.relay.profile.abilities.log_note
            chunk.note = note and f"job {id} is {attempt.remote_id} on {name}; {note}"
        return chunk
    if node is None or not node.connected:
        recent = node and cluster.now.monotonic - node.heard_at < SILENCE_SECONDS
        raise (NotReady if recent or not chunk.attempt_ended else Refused)(
            f"the log is on {name}, which is unreachable",
            f"its path there is {placement.log.path}",
        )
    return LogFetch(node.name, submission.user, placement.log, request, chunk)
