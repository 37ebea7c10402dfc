"""Being attached to a shell on any node, through as many streams as that takes."""

import errno
import os
import signal
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from taskq.connection import Connection
from taskq.shell import console
from taskq.shell.sender import Sender
from taskq.streams import open_stream
from taskq.waiting import wait_for
from taskq_protocol.errors import (
    BrokerUnavailable,
    InvalidInput,
    KeyRefused,
    Refused,
    StreamBroken,
    TaskqError,
    WaitTimeout,
)
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.requests import Cancel, Changed, ShowJob
from taskq_protocol.messages.visits import Attach, Begun, Consumed, Displaced, Exited, FromJob
from taskq_protocol.values.units import format_duration, format_size
from taskq_protocol.wire.streams import Stream

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0
_CANCEL_SECONDS = 5.0
_QUIET_SECONDS = 2.0


class _HungUp(BaseException):
    pass


def require_terminal() -> None:
    if not (os.isatty(console.KEYBOARD) and os.isatty(console.SCREEN)):
        raise InvalidInput("a shell needs a terminal", "use `taskq run`, or `ssh -t`")


def attach_to(connection: Connection, id: str) -> JobInfo:
    info = connection.call(ShowJob(id), JobInfo)
    if info.state != "running":
        why = "has ended" if info.ended else "is not running yet"
        raise Refused(f"job {id} {why}", f"see `taskq show {id}`")
    if not info.interactive:
        one = f"{id}_INDEX" if info.task_counts else id
        raise Refused(f"job {id} is not a shell", f"`taskq exec {one}` opens one inside it")
    require_terminal()
    return await_end(connection, id) if Attachment(connection, info).run() else info


def await_end(connection: Connection, id: str) -> JobInfo:
    try:
        wait_for(connection, [id], _QUIET_SECONDS)
    except WaitTimeout:
        connection.notify(f"waiting for the last processes of job {id} to end")
        wait_for(connection, [id], None)
    return connection.call(ShowJob(id), JobInfo)


class Attachment:
    def __init__(self, connection: Connection, job: JobInfo) -> None:
        self._connection, self._id = connection, job.id
        self._keep = format_duration(job.execution.get("keep_detached", 0))
        self._turn: int | None = None
        self._position, self._screen = 0, console.Screen()
        self._is_attached = self._has_hung_up = False

    def run(self, on_attached: Callable[[], None] = lambda: None) -> bool:
        """Returns whether the shell has ended, rather than been left to run."""
        try:
            with console.handling(signal.SIGHUP, self._hang_up):
                try:
                    return self._persist(on_attached)
                except _HungUp:
                    self._has_hung_up = True
                    return self._end_unless_over_ssh()
        except BaseException as error:
            self._screen.tidy()
            if self._turn is not None and isinstance(error, KeyboardInterrupt | KeyRefused):
                self._say_that_it_runs_on()
            raise

    def _persist(self, on_attached: Callable[[], None]) -> bool:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return self._attach(on_attached)
            except KeyRefused:
                raise
            except (StreamBroken, BrokerUnavailable, Refused) as error:
                if self._is_attached:
                    self._is_attached, pause = False, _FIRST_PAUSE_SECONDS
                    self._connection.notify(f"lost the connection to job {self._id}; trying again")
                if self._connection.call_patiently(ShowJob(self._id), JobInfo).ended:
                    self._screen.tidy()
                    return True
                if self._turn is None and isinstance(error, Refused):
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _attach(self, on_attached: Callable[[], None]) -> bool:
        if console.is_in_the_background():  # stops us until `fg`, with no stream left unread
            with suppress(termios.error):
                termios.tcdrain(console.KEYBOARD)
        with open_stream(self._connection, self._id, 0, "attach") as stream:
            stream.send(Attach(console.window(), self._turn, self._position))
            last_word = stream.receive(FromJob)
            if isinstance(last_word, Begun):
                if self._turn is None:
                    on_attached()
                self._begin(last_word)
                last_word = self._converse(stream)
        if not isinstance(last_word, Exited) or last_word.status < 0:
            self._screen.tidy()
        if isinstance(last_word, Exited):
            return True
        if isinstance(last_word, Displaced):
            self._connection.notify(
                f"the shell of job {self._id} was attached to from somewhere else"
            )
        else:
            self._say_that_it_runs_on()
        return False

    def _begin(self, begun: Begun) -> None:
        if self._turn is not None:
            lost = begun.position - self._position
            missed = f"; {format_size(lost)} of its output are not shown" if lost else ""
            self._connection.notify(f"attached to job {self._id} again{missed}")
        self._turn, self._position, self._is_attached = begun.turn, begun.position, True

    def _converse(self, stream: Stream) -> Exited | Displaced | None:
        """None if the caller has typed the escape."""
        sender = Sender(stream, console.KEYBOARD, is_terminal=True)
        try:
            with console.raw(), sender, sender.following_the_window():
                return self._show_output(stream, sender)
        except StreamBroken:
            if sender.hung_up:
                raise _HungUp from None
            if sender.escaped:
                return None
            with suppress(OSError):
                console.write(console.SCREEN, b"\n")
            raise
        except (OSError, termios.error) as error:
            if error.args[0] == errno.EIO:
                raise _HungUp from None
            raise

    def _show_output(self, stream: Stream, sender: Sender) -> Exited | Displaced:
        while True:
            match said := stream.receive(FromJob):
                case bytes():
                    self._screen.show(said)
                    self._position += len(said)
                case Consumed():
                    sender.on_consumed(said.count)
                case Exited() | Displaced():
                    return said
                case _:
                    raise StreamBroken("the stream ended before the shell did")

    def _hang_up(self) -> None:
        if not self._has_hung_up:  # both the kernel and the caller's shell may send it
            self._has_hung_up = True
            raise _HungUp

    def _end_unless_over_ssh(self) -> bool:
        """A window that is closed means it. Over ssh, a lost link looks the same."""
        if "SSH_CONNECTION" not in os.environ:
            with suppress(TaskqError):
                self._connection.call(Cancel(ids=[self._id]), Changed, _CANCEL_SECONDS)
        return False

    def _say_that_it_runs_on(self) -> None:
        self._connection.notify(
            f"job {self._id} keeps its GPUs for {self._keep}; "
            f"return with `taskq attach {self._id}`, or cancel it"
        )
