"""Opening a stream to a job's node: whether the caller may, and what that node is asked."""

from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests.administering import keys_of
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Attempt
from taskq_broker.server.calls import OpenCall
from taskq_broker.server.queries import JobReader
from taskq_broker.server.questions import agent_for
from taskq_broker.server.switchboard import Switchboard
from taskq_protocol.errors import Refused
from taskq_protocol.messages import features
from taskq_protocol.messages.attempts import Answer, Ask
from taskq_protocol.messages.relays import shown_name
from taskq_protocol.messages.streams import Attend, JobFolder, OpenStream, Pass
from taskq_protocol.values.images import Mount, outside_path
from taskq_protocol.values.units import counted

_ALSO_AFTER_THE_END: tuple[str, ...] = ("collect", "fetch", "log", "rejoin")


@dataclass(frozen=True, slots=True)
class StreamOffer:
    """Unlike an AgentQuestion's, its result holds keys, and so is kept out of the ledger."""

    node: str
    attend: Attend
    near_end: Pass
    switchboard: Switchboard

    patience: ClassVar[float] = 15.0

    def order(self, serial: int, caller: str) -> Ask:
        return Ask(serial, caller, self.attend)

    def overdue(self) -> Refused:
        return Refused(f"the agent of {self.node} did not answer", "try again")

    def deliver(self, call: OpenCall, answer: Answer) -> None:
        if answer.refusal:
            self.switchboard.withdraw(self.near_end)
            call.refuse(answer.refusal.error())
        else:
            call.answer(replace(self.near_end, via=call.caller.via))


def offer_stream(
    cluster: Cluster, reader: JobReader, caller: Caller, request: OpenStream, board: Switchboard
) -> StreamOffer:
    folder = None
    if request.purpose == "home":
        node, key = agent_for(cluster, caller, request.node), ""
    else:
        attempt = _own_attempt(reader, caller, request)
        node, key = agent_for(cluster, caller, attempt.placements[request.rank].node), attempt.key
        if request.purpose == "fetch":
            folder = _folder_of(cluster, reader, request, attempt)
    if features.of_attending(request.purpose) not in node.report.features:
        raise Refused(f"the agent of {node.name} is an older taskq", "upgrade it")
    keys = keys_of(cluster, "node", node.name)
    near, far = board.issue(cluster, caller.user, [*keys, *filter(None, [caller.key])])
    attend = Attend(purpose=request.purpose, job=request.id, key=key, far_end=far, folder=folder)
    return StreamOffer(node.name, attend, near, board)


def _folder_of(
    cluster: Cluster, reader: JobReader, request: OpenStream, attempt: Attempt
) -> JobFolder:
    id = reader.named_by(request.id)
    submission = reader.submission(id)
    job = reader.job(submission, id)
    spec, log = submission.spec_of(job), attempt.placements[request.rank].log
    mounts, upload = map(Mount.parse, spec.mount or ()), spec.upload
    cwd = outside_path(attempt.cwd or spec.cwd, mounts)
    first = job.attempts[0].dispatched_at
    return JobFolder(
        cwd=cwd,
        away_home=spec.away_home,
        upload=upload
        and replace(upload, left_out=tuple(it for it in upload.left_out if it in cwd)),
        age=cluster.now.wall - min(first, submission.started_at or first),
        began=log.began if log else None,
    )


def _own_attempt(reader: JobReader, caller: Caller, request: OpenStream) -> Attempt:
    id = reader.named_by(request.id)
    submission = reader.submission(id)
    if submission.user != caller.user:
        raise Refused(f"job {id} belongs to {submission.user}", "only its owner can reach into it")
    if submission.template.is_array and id.task is None:
        raise Refused(f"job {id} is an array", f"name one task, as {id}_INDEX")
    job = reader.job(submission, id)
    if request.purpose in _ALSO_AFTER_THE_END:
        ran = [each for each in job.attempts if each.started_at]
        # A job may owe its success to an earlier attempt, whose node was silent meanwhile.
        decisive = [each for each in ran if each.succeeded and job.state == "succeeded"] or ran
        if not (attempt := next(reversed(decisive), None)):
            raise Refused(f"job {id} has not started", f"see `taskq show {id}`")
    elif job.state != "running" or not (attempt := job.attempt):
        why = "is not running yet" if job.state == "pending" else "has ended"
        raise Refused(f"job {id} {why}", f"see `taskq show {id}`")
    if attempt.relayed:
        relay = shown_name(attempt.placements[0].node)
        raise Refused(f"job {id} runs through the relay {relay}", "use that scheduler's own tools")
    if request.rank >= (nodes := len(attempt.placements)):
        raise Refused(f"job {id} runs on {counted(nodes, 'node')}", "ranks count from 0")
    return attempt
