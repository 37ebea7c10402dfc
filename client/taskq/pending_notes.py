"""Word of why a job has not started, for someone who is waiting at a terminal."""

import re
from collections.abc import Callable

from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.reasons import IN_THE_WAY, WaitReason
from taskq_protocol.values.moments import time_until

_DURATION = re.compile(r"(?<= )([\d.]+[dhms]){1,2}\b")


class PendingNotes:
    """Tells someone who waits why a job is pending, once each time that the reason changes."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._told: str | None = None

    def tell(self, job: JobInfo) -> None:
        if job.state != "pending" or job.reason == WaitReason.STARTING:
            return
        message = job.message or job.reason or ""
        # Times count up and down, and the jobs in its way come and go, which is no news.
        gist = _DURATION.sub("", message.partition(IN_THE_WAY)[0])
        if gist != self._told:
            self._told = gist
            if job.expected_start and job.estimated:
                message += f"; it starts in about {time_until(job.expected_start)} (estimate)"
            self._notify(f"job {job.id} is pending: {message}")
