"""`taskq run`: a job that behaves like a command in the foreground."""

import signal
from typing import NoReturn

import typer

from taskq import Job, Refused, TaskqError
from taskq.text import note, tell
from taskq_cli.job_options import JobOrder, job_command
from taskq_cli.leaving import leave_at_signals
from taskq_cli.outcomes import describe, exit_code
from taskq_cli.output import write_log


class _Foreground:
    """Ctrl-C cancels the job, and a second one leaves. Other signals leave it running.

    The first Ctrl-C raises nothing, so that it can neither lose the id of a job that is being
    submitted nor cut off what the job prints as it stops.
    """

    def __init__(self) -> None:
        self._job: Job | None = None
        self.interrupted = False
        signal.signal(signal.SIGINT, self._interrupt)
        leave_at_signals(self.detach)

    def attach(self, job: Job) -> None:
        self._job = job
        if self.interrupted:
            job.cancel()

    def detach(self, number: int, _frame: object = None) -> NoReturn:
        if self._job and not self.interrupted:
            note(f"job {self._job} goes on; follow it with `taskq logs -f {self._job}`")
        raise typer.Exit(128 + number)

    def _interrupt(self, *_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.interrupted = True
        note(f"cancelling job {self._job or 'once it is queued'}; Ctrl-C again stops waiting")
        try:
            if self._job:
                self._job.cancel()
        except TaskqError as error:  # the wait that we interrupted would take it for its own
            tell("error", f"job {self._job} may not be cancelled: {error}")
            raise typer.Exit(128 + signal.SIGINT) from None


@job_command
def run(order: JobOrder) -> None:
    """Queue a job, stream its log, and exit as it did.

    It takes the options of `submit`. Ctrl-C cancels the job; after a hang-up, the job goes on.
    """
    foreground = _Foreground()
    job = order.submit()
    foreground.attach(job)
    try:
        write_log(job.stream_logs(follow=True))
    except BrokenPipeError:
        foreground.detach(signal.SIGPIPE)
    except Refused as error:  # as when the job has deleted its log
        note(f"{error.message}; waiting for job {job} without it")
    ended = job.wait()
    if foreground.interrupted:
        note(describe(ended))
        raise typer.Exit(128 + signal.SIGINT)
    if ended.state != "succeeded":
        tell("error", describe(ended))
    raise typer.Exit(exit_code(ended))
