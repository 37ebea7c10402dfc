"""srun's side of a step, from its request to its last task's end."""

import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from taskq.shell import console
from taskq.shell.sender import Sender
from taskq.text import printable
from taskq_cli.slurm.errors import Failure, error
from taskq_cli.slurm.steps.files import Files
from taskq_cli.slurm.steps.options import Settings
from taskq_protocol.errors import Refused, StreamBroken
from taskq_protocol.messages import steps as said
from taskq_protocol.messages.steps import Placed, StartStep, TasksEnded
from taskq_protocol.messages.visits import Consumed, Errors, Interrupt
from taskq_protocol.slurm.amounts import ranges
from taskq_protocol.slurm.file_names import Names
from taskq_protocol.wire.streams import Stream

_AGAIN_SECONDS = 1.0


class Session:
    def __init__(self, stream: Stream, step: StartStep, files: Files, settings: Settings) -> None:
        self._stream, self._step, self._files, self._settings = stream, step, files, settings
        self._statuses: list[int] = []
        self._ended: set[int] = set()
        self._lost_output: set[int] = set()
        self._interrupted_at = -math.inf
        self._was_aborted = self._has_failed = False

    def await_place(self) -> Placed | None:
        """None if the stream leads to another job."""
        job, waited = self._step.job, False
        self._stream.send(self._step)
        try:
            while isinstance(
                answer := self._stream.receive(said.Busy | said.OtherJob | Placed), said.Busy
            ):
                waited, why = True, answer.why
                self._inform(f"Job {job} step creation temporarily disabled, retrying ({why})")
        except Refused as refusal:
            raise Failure(f"Unable to create step for job {job}: {refusal.message}") from None
        if isinstance(answer, said.OtherJob):
            return None
        if not isinstance(answer, Placed):
            raise StreamBroken(f"job {job} did not answer")
        if waited:
            self._inform(f"Step created for job {job}")
        return answer

    def run(self, placed: Placed) -> int:
        self._placed, is_terminal = placed, self._step.plumbing.window is not None
        names = Names(
            self._step.job, placed.name, placed.user, "", placed.array, placed.index, placed.number
        )
        with ExitStack() as undo:
            source, *sinks = self._files.open(names, undo)
            sender = self._sender = Sender(self._stream, source, is_terminal=is_terminal)
            if is_terminal:
                undo.enter_context(console.raw())
            handlers = self._handlers()
            alarm = undo.enter_context(_readable_on_a_signal())
            signal.signal(signal.SIGINT, signal.default_int_handler)  # `srun &` has it ignored
            # The sender's thread inherits the mask, so these always wake the main one.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, handlers)
            try:
                self._stream.send(said.Proceed())
                undo.enter_context(sender)
                for number, handler in handlers.items():
                    undo.enter_context(console.handling(number, handler))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
            if is_terminal:
                undo.enter_context(sender.following_the_window())
            self._follow(alarm, *sinks)
        is_whole = len(self._ended) == placed.tasks and not self._has_failed
        return said.exit_code(self._statuses) or int(not is_whole)

    def _handlers(self) -> dict[int, Callable[[], None]]:
        forwarded = (signal.SIGUSR1, signal.SIGUSR2)
        return {
            **{number: partial(self._sender.tell, Interrupt(number)) for number in forwarded},
            **dict.fromkeys((signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT), self._force),
            signal.SIGINT: self._on_interrupt,
        }

    def _next(self, alarm: int) -> object:
        """Python would not run the handler of a signal that came just before it began to wait."""
        poll = select.poll()
        for descriptor in (alarm, self._stream.fileno()):
            poll.register(descriptor, select.POLLIN)
        while alarm in dict(poll.poll()):
            os.read(alarm, select.PIPE_BUF)
        return self._stream.receive(said.FromTasks)

    def _follow(self, alarm: int, output: int, errors: int) -> None:
        try:
            while (heard := self._next(alarm)) is not None:
                match heard:
                    case bytes():
                        self._write(output, heard)
                    case Errors():
                        self._write(errors, heard.data)
                    case Consumed():
                        self._sender.on_consumed(heard.count)
                    case TasksEnded():
                        self._on_ended(heard)
                    case said.Aborted():
                        self._on_aborted()
                    case said.NodeFailed():
                        self._has_failed = True
                        self._tell(f"error: {heard.node}: {heard.why}")
        except StreamBroken:
            if not (self._sender.escaped or self._sender.hung_up):
                self._tell(f"error: lost touch with job {self._step.job}, so its step has ended")

    def _write(self, sink: int, data: bytes) -> None:
        """As any program would, the tasks end once nobody takes their output."""
        try:
            if sink not in self._lost_output:
                console.write(sink, data)
        except BrokenPipeError:
            self._lost_output.add(sink)
            self._sender.tell(Interrupt(signal.SIGTERM))
        except OSError as problem:  # a full disk may have room again, and the tasks run on
            if not self._has_failed:
                error(f"some of the tasks' output is lost: {problem.strerror}")
            self._has_failed = True

    def _on_ended(self, ended: TasksEnded) -> None:
        self._statuses.append(ended.status)
        self._ended.update(ended.tasks)
        if ended.status:
            how = f"Exited with exit code {ended.status}"
            if ended.status < 0:
                how = f"{signal.strsignal(-ended.status)}{' (core dumped)' * ended.dumped_core}"
            self._tell(f"error: {ended.node}: {_tasks(ended.tasks)}: {how}")

    def _on_aborted(self) -> None:
        if not self._was_aborted:
            self._was_aborted, seconds = True, round(self._placed.grace) + 2
            self._inform(
                f"Job step aborted: Waiting up to {seconds} seconds for job step to finish."
            )

    def _force(self) -> None:
        """The job knows whether this is its own end, for which the tasks have their grace."""
        self._inform("forcing job termination")
        self._sender.tell(Interrupt(signal.SIGTERM))

    def _on_interrupt(self) -> None:
        step, now = f"StepId={self._step.job}.{self._placed.number}", time.monotonic()
        ends = "quit-on-interrupt" in self._settings or now < self._interrupted_at + _AGAIN_SECONDS
        self._interrupted_at = now
        if ends or "disable-status" in self._settings:
            self._inform(f"sending Ctrl-C to {step}")
            self._sender.tell(Interrupt(signal.SIGINT))
            if ends:
                self._force()
        else:
            self._inform("interrupt (one more within 1 sec to abort)")
            if running := sorted(set(range(self._placed.tasks)) - self._ended):
                self._inform(f"{step} {_tasks(running)}: running")

    def _inform(self, text: str) -> None:
        if "quiet" not in self._settings:
            self._tell(text)

    def _tell(self, text: str) -> None:
        """Without a buffer, since a signal's handler may call it. A raw terminal needs the CR."""
        end = "\r\n" if self._step.plumbing.window and os.isatty(console.ERRORS) else "\n"
        with suppress(OSError):
            console.write(console.ERRORS, os.fsencode(f"srun: {printable(text)}{end}"))


@contextmanager
def _readable_on_a_signal() -> Iterator[int]:
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    before = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    try:
        yield reading
    finally:
        signal.set_wakeup_fd(before)
        os.close(reading)
        os.close(writing)


def _tasks(ids: Iterable[int]) -> str:
    """As in `tasks 0-2,5`."""
    text = ranges(ids)
    return f"task {text}" if text.isdigit() else f"tasks {text}"
