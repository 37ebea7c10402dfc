"""Reading a log: the broker asks the node that has it, and passes the piece on."""

from itertools import count
from typing import NamedTuple

from taskq_broker.core.cluster import Cluster
from taskq_broker.service.calls import OpenCall
from taskq_broker.service.queries import JobReader
from taskq_protocol.attempts import FetchLog, LogData
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.ids import parse_id
from taskq_protocol.relays import shown_name
from taskq_protocol.requests import LogChunk, ReadLog
from taskq_protocol.sessions import SILENCE_SECONDS
from taskq_protocol.units import counted

_PATIENCE_SECONDS = 20.0


class _Fetch(NamedTuple):
    call: OpenCall
    node: str
    chunk: LogChunk
    deadline: float


class LogFetches:
    def __init__(self) -> None:
        self._tickets = count(1)
        self._open: dict[int, _Fetch] = {}

    def start(self, cluster: Cluster, reader: JobReader, call: OpenCall, request: ReadLog) -> None:
        id = parse_id(request.id)
        submission = reader.submission(id)
        if submission.user != call.caller.user and not call.caller.admin:
            raise Refused(
                f"job {id} belongs to {submission.user}",
                "only its owner or an administrator can read its log",
            )
        if submission.template.is_array and id.task is None:
            raise Refused(f"job {id} is an array", f"name one task, as {id}_INDEX")
        if request.rank >= (nodes := submission.spec.nodes or 1):
            raise Refused(f"job {id} runs on {counted(nodes, 'node')}", "ranks count from 0")
        job = reader.job(submission, id)
        latest = len(job.attempts)
        number = request.attempt or latest
        chunk = LogChunk(latest_attempt=latest or None, job_ended=job.ended)
        # A follower may ask for an attempt that was handed back, and is yet to be made again.
        if number > latest + (not job.ended):
            raise Refused(f"job {id} has had {counted(latest, 'attempt')}, not {number}")
        if not 0 < number <= latest:
            call.answer(chunk)
            return

        attempt = job.attempts[number - 1]
        if request.rank >= len(attempt.placements):
            raise Refused(
                f"job {id} was relayed, so all its nodes share one log", "leave out --rank"
            )
        placement = attempt.placements[request.rank]
        node, name = cluster.nodes.get(placement.node), shown_name(placement.node)
        chunk.attempt, chunk.attempt_ended = number, attempt.outcome is not None
        if placement.log is None:
            if node and node.relay and attempt.remote_id:
                note = node.relay.profile.abilities.log_note
                chunk.note = note and f"job {id} is {attempt.remote_id} on {name}; {note}"
            call.answer(chunk)
            return
        if node is None or not node.connected:
            recent = node and cluster.now.monotonic - node.heard_at < SILENCE_SECONDS
            raise (NotReady if recent or not chunk.attempt_ended else Refused)(
                f"the log is on {name}, which is unreachable",
                f"its path there is {placement.log.path}",
            )
        ticket = next(self._tickets)
        self._open[ticket] = _Fetch(
            call, node.name, chunk, cluster.now.monotonic + _PATIENCE_SECONDS
        )
        cluster.order(
            node.name,
            FetchLog(
                ticket=ticket,
                user=submission.user,
                log=placement.log,
                offset=request.offset,
                tail=request.tail,
            ),
        )

    def on_data(self, node: str, news: LogData) -> None:
        fetch = self._open.get(news.ticket)
        if fetch is None or fetch.node != node:
            return
        del self._open[news.ticket]
        if news.error:
            fetch.call.refuse(Refused(f"cannot read the log on {shown_name(node)}: {news.error}"))
        else:
            fetch.chunk.data, fetch.chunk.offset, fetch.chunk.more = (
                news.data,
                news.offset,
                news.more,
            )
            fetch.call.answer(fetch.chunk)

    def expire(self, now: float) -> None:
        for ticket in [ticket for ticket, fetch in self._open.items() if fetch.deadline < now]:
            fetch = self._open.pop(ticket)
            fetch.call.refuse(NotReady(f"{shown_name(fetch.node)} is slow to read the log"))
