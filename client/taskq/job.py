"""A handle on one job."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from taskq.connection import Connection
from taskq.text import OsText, lines
from taskq.values import switch, whole_number
from taskq.waiting import Timeout, wait_for
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.requests import Cancel, Changed, LogChunk, ReadLog, ShowJob

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from taskq.fetching.paths import Paths
    from taskq.fetching.receiver import Progress
    from taskq.ports import ForwardedPort
    from taskq.submit.command import Command
    from taskq_protocol.messages.fetching import Fetched

Rank = int | Literal["all"]


class Job:
    """A job, a whole array or one of its tasks. It keeps no state: each call asks the broker."""

    def __init__(self, id: str, connection: Connection) -> None:
        self.id = id
        self._connection = connection

    def info(self, *, diagnose: bool = False) -> JobInfo:
        """The job as it is now, with its attempts.

        With `diagnose`, one that failed gets a `diagnosis`, for which its log is read.
        """
        info = self._connection.call(ShowJob(self.id), JobInfo)
        if diagnose:
            from taskq import diagnosis

            info.diagnosis = diagnosis.diagnose(self._connection, info)
        return info

    def wait(self, timeout: Timeout = None) -> JobInfo:
        """The job once it has ended, well or not. Raises WaitTimeout after `timeout` seconds."""
        wait_for(self._connection, [self.id], timeout)
        return self.info()

    def wait_to_start(self, timeout: Timeout = None) -> JobInfo:
        """The job once it is no longer pending. By then it may have ended, or been cancelled."""
        wait_for(self._connection, [self.id], timeout, to_start=True)
        return self.info()

    def logs(
        self,
        tail: int | None = None,
        attempt: int | None = None,
        rank: Rank = 0,
        *,
        timestamps: bool = False,
    ) -> str:
        """The log so far, as text. Bytes that are not UTF-8 become U+FFFD."""
        pieces = self.stream_logs(tail=tail, attempt=attempt, rank=rank, timestamps=timestamps)
        return b"".join(pieces).decode(errors="replace")

    def follow(
        self,
        tail: int | None = None,
        attempt: int | None = None,
        rank: Rank = 0,
        *,
        timestamps: bool = False,
    ) -> Iterator[str]:
        """The lines of the log as they are written, each with its ending, until the job ends."""
        return lines(
            self.stream_logs(
                follow=True, tail=tail, attempt=attempt, rank=rank, timestamps=timestamps
            )
        )

    def stream_logs(
        self,
        *,
        follow: bool = False,
        tail: int | None = None,
        attempt: int | None = None,
        rank: Rank = 0,
        timestamps: bool = False,
    ) -> Iterator[bytes]:
        """The bytes of the latest attempt's log, or of its last `tail` lines, piece by piece.

        With `follow` it goes on until the job ends, through later attempts unless `attempt`
        names one. An array gives the log of each task in turn. A job on several nodes has
        a log for each `rank`. With `"all"` each line begins with its rank, and with `timestamps`,
        with the local time at which it was written.
        """
        from taskq.logs import LogReader, read_rank

        reader = LogReader(
            self._connection,
            follow=follow,
            tail=None if tail is None else whole_number("--tail", tail),
            attempt=None if attempt is None else whole_number("--attempt", attempt, least=1),
            rank=read_rank(rank),
            timestamps=switch("--timestamps", timestamps),
        )
        return reader.read(self.id)

    def read_log(
        self,
        offset: int | None = None,
        *,
        tail: int | None = None,
        attempt: int | None = None,
        rank: int = 0,
    ) -> LogChunk:
        """One piece of the log: from `offset`, or else its last `tail` lines, or its start."""
        request = ReadLog(
            id=self.id,
            offset=None if offset is None else whole_number("offset", offset),
            tail=None if tail is None else whole_number("tail", tail),
            attempt=None if attempt is None else whole_number("attempt", attempt, least=1),
            rank=whole_number("rank", rank),
        )
        return self._connection.call(request, LogChunk)

    def forward(self, port: int, *, local: int | None = None, rank: int = 0) -> "ForwardedPort":
        """Makes a port of the running job's node answer on this machine's loopback, to you alone.

        Here it is `local`, where 0 is any that is free; by default, `port` if that is free
        and this machine is no node.
        """
        from taskq.ports import ForwardedPort, parse_ports

        ports = parse_ports(str(port) if local is None else f"{local}:{port}")
        rank = whole_number("--rank", rank)
        return ForwardedPort(self._connection, self.id, rank, ports)

    def exec(
        self,
        command: "Command | None" = None,
        *,
        rank: int = 0,
        input: bytes | str | None = None,
        capture_output: bool = False,
    ) -> "CompletedProcess[bytes]":
        """Runs `command`, or a shell, inside the running job, much as `subprocess.run` does.

        It has this process's input, output and terminal. With `capture_output` it has only `input`.
        """
        from taskq.shell.execution import execute

        rank, capture = whole_number("--rank", rank), switch("capture_output", capture_output)
        return execute(self._connection, self.id, rank, command, input, capture=capture)

    def fetch(
        self,
        paths: "Paths" = None,
        to: OsText = ".",
        *,
        rank: int = 0,
        progress: "Progress | None" = None,
    ) -> "Fetched":
        """Brings what the job wrote, or `paths` within its folder, into the folder `to`.

        A newer file is kept. One that cannot come is in the result's `failed`, and raises nothing.
        """
        from taskq.fetching.fetch import fetch

        rank = whole_number("--rank", rank)
        return fetch(self._connection, self.id, rank, paths, to, progress)

    def attach(self) -> JobInfo:
        """Takes over a shell in this terminal. Returns the job once it has ended, or is left."""
        from taskq.shell.attachment import attach_to

        return attach_to(self._connection, self.id)

    def cancel(self, *, kill: bool = False, tree: bool = False) -> Changed:
        """Cancels the job. One that runs stays `running` until its processes are gone."""
        request = Cancel(ids=[self.id], kill=kill, tree=tree)
        self._connection.require_features([request])
        return self._connection.call(request, Changed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[str, str]:
        return self._connection.route.identity, self.id

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"
