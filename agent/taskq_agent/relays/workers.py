"""The agent's side of a worker: calls made one at a time, each under a deadline."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any, NamedTuple, TypeVar

from taskq_agent.account import Account
from taskq_agent.children import Child
from taskq_agent.descriptors import last_text
from taskq_agent.loop import Loop, Timer
from taskq_agent.relays.calls import (
    SENDING,
    Call,
    Fault,
    FaultInDoubt,
    InDoubt,
    OverLimit,
    Request,
    Response,
    Unavailable,
)
from taskq_agent.relays.definition import Definition
from taskq_protocol import limits
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.values.units import format_duration
from taskq_protocol.wire.codec import Malformed, convert, pack, unpack

log = logging.getLogger(__name__)

T = TypeVar("T")

IDLE_SECONDS = 60.0

_ERRORS = {kind.__name__: kind for kind in (Unavailable, OverLimit, InDoubt, Fault, FaultInDoubt)}
_LAST_WORDS_BYTES = 8000


class PendingCall(NamedTuple):
    call: Call
    kind: Any
    then: Callable[[Any], None]


class Worker:
    """One that submits needs a `lock`: see `submit_lock.py`."""

    def __init__(
        self,
        loop: Loop,
        definition: Definition,
        account: Account,
        *,
        lock: str = "",
        seconds: float = 300.0,
    ) -> None:
        self.definition = definition
        self.called_at = 0.0
        self._loop, self._seconds = loop, seconds
        self._arguments = [lock, *account.arguments]
        self._queue: deque[PendingCall] = deque()
        self._child: Child | None = None
        self._child_serves = definition
        self._file: int | None = None  # of the call in progress
        self._sending = False  # that call may have reached the scheduler
        self._errors: int | None = None  # the child's standard error
        self._last_logged: str | None = None
        self._timer: Timer | None = None

    @property
    def running(self) -> bool:
        return self._child is not None

    @property
    def call(self) -> Call | None:
        """The one in progress."""
        return self._queue[0].call if self._queue else None

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def ask(self, call: Call, kind: type[T], then: Callable[[T | TaskqError], None]) -> None:
        self._queue.append(PendingCall(call, kind, then))
        if self._file is None:
            self._begin()

    def close(self) -> None:
        """A call in progress runs to its end, unheard."""
        self._queue.clear()
        self._release()
        self._dismiss()

    def _begin(self) -> None:
        self._release()
        if not self._queue:
            self._timer = self._loop.later(IDLE_SECONDS, self._dismiss)
            return
        self.called_at, self._sending = time.monotonic(), False
        try:
            self._file = _memory_file()
            request = pack(Request(self.definition, self._queue[0].call))
            if os.pwrite(self._file, request, 0) < len(request):
                raise OSError("out of memory")
            if not self._running_child().send(b"call", [self._file]):
                raise OSError("it has gone")
        except OSError as error:
            failure = Unavailable(f"cannot start the relay's worker: {error}")
            self._dismiss()
            self._timer = self._loop.later(0, lambda: self._finish(failure))
        else:
            self._timer = self._loop.later(self._seconds, self._on_deadline)

    def _running_child(self) -> Child:
        if self._child_serves is not self.definition:
            self._dismiss()
        if self._child is None:
            self._child_serves, self._errors = self.definition, _memory_file()
            self._child = Child(
                self._loop,
                "taskq_agent.relays.worker",
                self._arguments,
                on_message=self._on_message,
                on_exit=self._on_exit,
                stderr=self._errors,
            )
        return self._child

    def _on_message(self, message: bytes) -> None:
        if message == SENDING:
            self._sending = True
            return
        if self._file is None:
            return
        try:
            response = unpack(os.pread(self._file, limits.MESSAGE_BYTES, 0), Response)
            if response.error and response.traceback:
                result = self._fault(response.error[1], response.traceback)
            elif response.error:
                kind, words, hint = response.error
                result = _ERRORS.get(kind, Refused)(words, hint)
            else:
                result = convert(response.result, self._queue[0].kind)
        except Malformed as error:
            result = self._fault(f"the relay's worker sent a {error}")
        self._finish(result)

    def _on_exit(self) -> None:
        said = "" if self._errors is None else last_text(self._errors, _LAST_WORDS_BYTES).strip()
        self._dismiss()
        fault = self._fault(f"the relay's worker died: {_cause_in(said)}", said)
        if self._file is not None:
            self._finish(fault)

    def _fault(self, words: str, details: str = "") -> TaskqError:
        if words != self._last_logged:
            log.error("relay %s: %s", self.definition.spec.name, f"{words}\n{details}".strip())
        self._last_logged = words
        return FaultInDoubt(words) if self._sending else Fault(words)

    def _on_deadline(self) -> None:
        if self._child:
            self._child.kill()
        self._dismiss()
        self._finish(InDoubt(f"the backend did not answer in {format_duration(self._seconds)}"))

    def _finish(self, result: object) -> None:
        pending = self._queue.popleft()
        self._begin()
        pending.then(result)

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._file is not None:
            os.close(self._file)
        self._file = self._timer = None

    def _dismiss(self) -> None:
        if self._child:
            self._child.dismiss()
        if self._errors is not None:
            os.close(self._errors)
        self._child = self._errors = None


def _memory_file() -> int:
    with TemporaryFile(dir="/dev/shm") as file:  # not every Python has os.memfd_create
        return os.dup(file.fileno())


def _cause_in(said: str) -> str:
    """Python names a fatal signal before its traceback, and an exception after."""
    lines = said.splitlines() or ["it left no message, as when killed for lack of memory"]
    return next((line for line in lines if line.startswith("Fatal Python")), lines[-1])[:500]
