"""The input and output of a step's tasks on one node."""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread

from taskq_agent.descriptors import PIPE_BYTES, write_all
from taskq_agent.local.batch.tasks import Tasks
from taskq_agent.local.visits.interior import open_terminal
from taskq_protocol.errors import Refused, StreamBroken
from taskq_protocol.messages.steps import NodeFailed, Plumbing
from taskq_protocol.messages.visits import Consumed, Errors
from taskq_protocol.slurm.file_names import expand, open_for_output
from taskq_protocol.wire.streams import Stream

Sink = Callable[[bytes], object]

_PIECE_BYTES = 64 << 10


class Lines:
    """Passes on whole lines, so that those of several tasks do not mix."""

    def __init__(self, sink: Sink, label: bytes, *, waits: bool) -> None:
        self._sink, self._label, self._waits = sink, label, waits
        self._held, self._in_line = b"", False

    def add(self, data: bytes) -> None:
        data = self._held + data
        # A progress bar ends its lines with a carriage return.
        end = max(data.rfind(b"\n"), -1 if self._label else data.rfind(b"\r")) + 1
        if not self._waits or len(data) - end >= _PIECE_BYTES:
            end = len(data)
        self._held = data[end:]
        self._pass_on(data[:end])

    def end(self) -> None:
        is_open = bool(self._label and (self._held or self._in_line))
        self._pass_on(self._held + b"\n" * is_open)

    def _pass_on(self, data: bytes) -> None:
        if data:
            first = b"" if self._in_line else self._label
            self._in_line = not data.endswith(b"\n")
            self._sink(first + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:])


class Pipes:
    """One thread writes to the lead, and one to the tasks, so that the foreman never waits."""

    def __init__(self, lead: Stream, tasks: Tasks, plumbing: Plumbing, folder: str) -> None:
        self.terminal: int | None = None
        self._lead, self._tasks, self._plumbing, self._folder = lead, tasks, plumbing, folder
        self._inputs: list[int] = []
        self._outputs: dict[int, tuple[int, Lines]] = {}  # each with its task
        self._typed: SimpleQueue[bytes | None] = SimpleQueue()
        self._news: SimpleQueue[tuple[list[int], object]] = SimpleQueue()
        self._unwritable: set[str] = set()
        self._bell = os.eventfd(0)
        self._teller = Thread(target=self._tell, daemon=True)

    def open_for(self, task: int) -> list[int]:
        """Its three streams, for the caller to close."""
        plumbing = self._plumbing
        if window := plumbing.window:
            if task:
                return [os.open(os.devnull, os.O_RDWR)] * 3
            self.terminal, its = open_terminal({"rows": window.rows, "columns": window.columns})
            self._inputs.append(self.terminal)
            self._outputs[os.dup(self.terminal)] = task, Lines(self._say, b"", waits=False)
            return [its] * 3
        output = self._output(task, "stdout", plumbing.output, plumbing.speakers[0], self._say)
        errors = output
        if not plumbing.merged:
            errors = self._output(task, "stderr", plumbing.error, plumbing.speakers[1], self._warn)
        return [self._input(task), output, errors]

    def start(self) -> None:
        """After the last fork."""
        for descriptor in (*self._inputs, *self._outputs):
            os.set_blocking(descriptor, False)
        Thread(target=self._feed, daemon=True).start()
        self._teller.start()

    def feed(self, data: bytes | None) -> None:
        self._typed.put(data)

    def post(self, news: object, after: list[int] | None = None) -> None:
        """It follows what the tasks `after` have written so far. Bytes count as errors."""
        self._news.put((after or [], news))
        os.eventfd_write(self._bell, 1)

    def finish(self) -> None:
        """The stream to the lead ends after the last of the output."""
        self.post(None, list(self._tasks.ids))

    def join(self) -> None:
        self._teller.join()

    def _path(self, pattern: str, task: int) -> str:
        return os.path.join(self._folder, expand(pattern, self._tasks.names(task)))

    def _input(self, task: int) -> int:
        if pattern := self._plumbing.input:
            try:
                return os.open(path := self._path(pattern, task), os.O_RDONLY)
            except OSError as error:
                raise Refused(f"Could not open stdin file {path}: {error.strerror}") from None
        if self._plumbing.reader not in (None, task):
            return os.open(os.devnull, os.O_RDONLY)
        theirs, ours = os.pipe()
        self._inputs.append(ours)
        return theirs

    def _output(
        self, task: int, what: str, pattern: str | None, speaker: int | None, sink: Sink
    ) -> int:
        plumbing, total = self._plumbing, self._tasks.total
        if speaker not in (None, task):
            return os.open(os.devnull, os.O_WRONLY)
        if pattern:
            try:
                file = open_for_output(path := self._path(pattern, task), append=plumbing.append)
            except OSError as error:
                raise Refused(f"Could not open {what} file {path}: {error.strerror}") from None
            if not plumbing.label:
                return file
            sink = partial(self._write, file, path)
        label = b"%*d: " % (len(str(total - 1)), task) if plumbing.label else b""
        ours, theirs = os.pipe()
        waits = total > 1 and not plumbing.unbuffered
        self._outputs[ours] = task, Lines(sink, label, waits=waits)
        return theirs

    def _write(self, file: int, path: str, data: bytes) -> None:
        try:
            write_all(file, data)
        except OSError as error:
            if path not in self._unwritable:
                self._unwritable.add(path)
                why = f"cannot write {path}: {error.strerror}"
                self._send(NodeFailed(self._tasks.job.node.name, why))

    def _say(self, data: bytes) -> None:
        with suppress(StreamBroken):  # tasks that are saving must not find their output blocked
            self._lead.write(data)

    def _warn(self, data: bytes) -> None:
        self._send(Errors(data))

    def _send(self, message: object) -> None:
        with suppress(StreamBroken):
            self._lead.send(message)

    def _feed(self) -> None:
        for piece in iter(self._typed.get, None):
            unwritten = dict.fromkeys(self._inputs, memoryview(piece))
            while unwritten:
                poll = select.poll()
                for descriptor in unwritten:
                    poll.register(descriptor, select.POLLOUT)
                for descriptor, _ in poll.poll():
                    if left := self._fed(descriptor, unwritten.pop(descriptor)):
                        unwritten[descriptor] = left
            self._send(Consumed(len(piece)))
        for descriptor in self._inputs if self.terminal is None else ():
            os.close(descriptor)

    def _fed(self, descriptor: int, data: memoryview) -> memoryview:
        """Returns what is left."""
        try:
            return data[os.write(descriptor, data) :]
        except BlockingIOError:
            return data
        except OSError:
            self._inputs.remove(descriptor)
            return data[:0]

    def _tell(self) -> None:
        try:
            self._copy_all()
            self._lead.end()
        except Exception:  # the lead then ends the step, as a failure
            self._lead.abort()

    def _copy_all(self) -> None:
        poll = select.poll()
        for descriptor in (self._bell, *self._outputs):
            poll.register(descriptor, select.POLLIN)
        while True:
            for descriptor, _ in poll.poll():
                if descriptor in self._outputs:
                    self._copy(descriptor, poll)
                elif descriptor == self._bell and not self._tell_news(poll):
                    return

    def _tell_news(self, poll: "select.poll") -> bool:
        """Returns whether there will be more."""
        os.eventfd_read(self._bell)
        while not self._news.empty():
            tasks, news = self._news.get()
            for descriptor in [it for it, (task, _) in self._outputs.items() if task in tasks]:
                for _ in range(PIPE_BYTES // select.PIPE_BUF):
                    if not self._copy(descriptor, poll):
                        break
            if news is None:
                for _, lines in self._outputs.values():
                    lines.end()
                return False
            self._send(Errors(news) if isinstance(news, bytes) else news)
        return True

    def _copy(self, descriptor: int, poll: "select.poll") -> bool:
        """Returns whether there was something."""
        try:
            data = os.read(descriptor, _PIECE_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal ends
            data = b""
        if data:
            self._outputs[descriptor][1].add(data)
        else:
            poll.unregister(descriptor)
            self._outputs.pop(descriptor)[1].end()
        return bool(data)
