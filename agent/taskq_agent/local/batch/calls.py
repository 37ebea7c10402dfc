"""What becomes of one call to a steward, in the process that is forked for it."""

import os
import socket
from contextlib import suppress

from taskq_agent.local.batch.foreman import Foreman
from taskq_agent.local.batch.job import BatchJob
from taskq_agent.local.batch.lead import Lead, call_rank
from taskq_agent.local.batch.remarks import COMPLETING
from taskq_agent.local.batch.tasks import Site
from taskq_agent.local.json_line import JsonLine
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.messages.steps import (
    Describe,
    Description,
    OtherJob,
    Release,
    Request,
    StartStep,
    StartTasks,
)
from taskq_protocol.messages.streams import PASS_SECONDS, Pass
from taskq_protocol.wire.steps import bridge
from taskq_protocol.wire.streams import Stream


def answer(
    site: Site, steward: JsonLine, connection: socket.socket, admitted: Pass, *, is_ending: bool
) -> int:
    job = site.job
    connection.settimeout(PASS_SECONDS)
    with suppress(TaskqError), Stream(connection, admitted) as stream:
        request = stream.receive(Request)  # a lead may be minutes in reaching its other nodes
        if not isinstance(request, StartTasks | StartStep | Describe | Release):
            return 0
        if not isinstance(request, StartTasks) and request.job != job.facts.number:
            stream.send(OtherJob())
        elif is_ending:
            raise Refused(COMPLETING)
        else:
            try:
                _serve(site, steward, stream, request)
            except OSError as error:
                raise Refused(f"on {job.node.name}: {os.strerror(error.errno or 0)}") from None
    return 0


def _serve(site: Site, steward: JsonLine, stream: Stream, request: Request) -> None:
    job = site.job
    match request:
        case StartTasks():
            Foreman(site, steward, stream, request).run()
        case _ if job.rank:
            _pass_on(job, stream, request)
        case StartStep():
            Lead(job, steward, stream, request).run()
        case Describe():
            stream.send(Description(job.batch.variables | job.variables()))
        case Release() if job.has_script:
            raise Refused(f"job {job.facts.number} ends with its script")
        case Release():
            steward.tell(release=request.code)


def _pass_on(job: BatchJob, stream: Stream, request: Request) -> None:
    with call_rank(job, 0) as first:
        first.send(request)
        bridge(stream, first)
