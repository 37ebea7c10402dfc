"""Copying between a stream and a program inside a job, for `exec` and `attach`.

Each direction has its own thread. Input is taken on credit, so the stream is always read, and a
signal or a broken link is seen even if the program reads nothing.
"""

import os
import select
import termios
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from taskq_agent.descriptors import PIPE_BYTES
from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.local.json_line import JsonLine
from taskq_protocol.errors import Refused, StreamBroken, TaskqError
from taskq_protocol.messages.visits import (
    Consumed,
    Displaced,
    EndOfInput,
    Errors,
    Exited,
    FromCaller,
    Interrupt,
    Window,
)
from taskq_protocol.wire.streams import PIECE_BYTES, Stream


def ask(assignment: Assignment, **request: Any) -> tuple[JsonLine, dict[str, Any]]:
    """The line into the job, and its first answer."""
    visit, job = JsonLine(assignment.descriptors[0]), assignment.attend.job
    if not visit.tell(**request):
        raise Refused("the command is too long")
    answer = visit.hear() or {"refusal": "it has just ended, or its keeper has died"}
    if why := answer.get("refusal"):
        raise Refused(f"cannot enter job {job}: {why}", f"see `taskq show {job}`")
    return visit, answer


class Copying:
    def __init__(self, stream: Stream, visit: JsonLine, descriptors: list[int]) -> None:
        """The descriptors are for the program's input, its output, and perhaps its errors."""
        self._stream, self._visit = stream, visit
        self._input, *self._outputs = descriptors
        self._typed: SimpleQueue[bytes | None] = SimpleQueue()
        self._over = os.eventfd(0)
        self._is_over = False

    def run(self) -> None:
        """Returns once the caller has parted, or their link has broken."""
        for descriptor in (self._input, *self._outputs):
            os.set_blocking(descriptor, False)
        _start(self._feed)
        _start(self._report)
        while (said := self._stream.receive(FromCaller)) is not None:
            match said:
                case _ if self._is_over:
                    pass
                case bytes():
                    self._typed.put(said)
                case EndOfInput():
                    self._typed.put(None)
                case Interrupt():
                    self._visit.tell(signal=said.signal)
                case Window() if os.isatty(self._input):
                    termios.tcsetwinsize(self._input, (said.rows, said.columns))

    def _feed(self) -> None:
        with suppress(OSError):  # a program that has closed its input gets no more credit
            for piece in iter(self._typed.get, None):
                unwritten = memoryview(piece)
                while unwritten:
                    if select.select([self._over], [self._input], [])[0]:
                        return
                    with suppress(BlockingIOError):
                        unwritten = unwritten[os.write(self._input, unwritten) :]
                self._stream.send(Consumed(len(piece)))
            if not os.isatty(self._input):
                os.close(self._input)

    def _report(self) -> None:
        senders = (self._stream.write, lambda data: self._stream.send(Errors(data)))
        copiers = [_start(self._copy, *pair) for pair in zip(self._outputs, senders, strict=False)]
        last_word = self._visit.hear()
        self._is_over = True
        os.eventfd_write(self._over, 1)
        for copier in copiers:
            copier.join()
        if "status" in last_word:
            causes = last_word["with_the_job"], last_word.get("with_the_keeper", False)
            self._stream.send(Exited(last_word["status"], *causes))
        elif "displaced" in last_word:
            self._stream.send(Displaced())
        else:
            self._stream.end(StreamBroken("the job has dropped the connection"))

    def _copy(self, source: int, send: Callable[[bytes], None]) -> None:
        """Of what comes after the program's end, from what it left behind, only a pipeful."""
        left = PIPE_BYTES
        while left > 0:
            readable = select.select([source, self._over], [], [])[0]
            try:
                data = os.read(source, PIECE_BYTES)
            except BlockingIOError:
                if self._over in readable:
                    return
                continue
            except OSError:  # how a terminal ends
                return
            if not data:
                return
            send(data)
            left -= len(data) if self._over in readable else 0


def _start(work: Callable[..., None], *arguments: object) -> Thread:
    def run() -> None:
        with suppress(TaskqError):  # the thread that reads the stream sees it too
            work(*arguments)

    thread = Thread(target=run, daemon=True)
    thread.start()
    return thread
