"""The worker process. It makes one relay's calls as one user, and may block for as long as they do.

Requests and responses pass in a file in memory, since they can be larger than a message.
"""

import faulthandler
import os
import pwd
import select
import signal
import socket
import sys
import traceback
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import cast

from taskq_agent.account import Account
from taskq_agent.relays import calls
from taskq_agent.relays.backends.backend import Backend
from taskq_agent.relays.calls import Fault, Request, Response
from taskq_agent.relays.definition import Definition
from taskq_agent.relays.submit_lock import SubmitLock
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.spawning import importing, set_process_name
from taskq_protocol.wire.codec import pack, unpack

# By kind, the class in `backends/KIND/backend.py`.
_BACKENDS = {
    "slurm": "Slurm",
    "pyslurm": "Pyslurm",
    "gridengine": "GridEngine",
    "volcengine": "Volcengine",
}
_MESSAGE_CHARACTERS = 1000


def main(arguments: list[str]) -> None:
    set_process_name("taskq-relay")
    faulthandler.enable(os.dup(2))  # a backend may divert the original
    lock_path, *account_arguments = arguments
    account = Account.from_arguments(account_arguments)
    lock = SubmitLock(lock_path) if lock_path else None
    with suppress(ConnectionError):
        _Server(socket.socket(fileno=0), account, lock).serve()


class _Server:
    def __init__(self, agent: socket.socket, account: Account, lock: SubmitLock | None) -> None:
        self._agent, self._account, self._lock = agent, account, lock
        self._kind: type[Backend] | None = None
        self._backend: Backend | None = None
        self._after_call = ExitStack()

    def serve(self) -> None:
        agent = self._agent
        while (descriptors := socket.recv_fds(agent, 16, 1)[1]) and not _has_gone(agent):
            os.set_inheritable(descriptors[0], False)
            with open(descriptors[0], "r+b") as file, self._after_call:
                request = unpack(file.read(), Request)
                self._kind = self._kind or self._begin(request.definition.spec.kind)
                response = self._answer(self._kind, request)
                file.seek(0)
                file.write(pack(response))
                file.truncate()
            agent.send(calls.DONE)

    def _begin(self, kind: str) -> type[Backend]:
        """Loads the one backend that it needs before it becomes a user, who may not read it."""
        with importing():
            module = import_module(f"taskq_agent.relays.backends.{kind}.backend")
        self._account.become()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return cast(type[Backend], getattr(module, _BACKENDS[kind]))

    def _answer(self, kind: type[Backend], request: Request) -> Response:
        try:
            if self._backend is None:
                self._backend = _open_backend(kind, request.definition, self._account)
                self._backend.before_sending = self._before_sending
            return Response(_perform(self._backend, request.call))
        except TaskqError as error:
            return _failure(error)
        except Exception as error:
            fault = Fault(f"the relay failed: {type(error).__name__}: {error}")
            return _failure(fault, traceback.format_exc())

    def _before_sending(self) -> None:
        assert self._lock is not None
        self._lock.acquire()
        self._after_call.callback(self._lock.release)
        if _has_gone(self._agent):
            sys.exit()
        self._agent.send(calls.SENDING)


def _has_gone(agent: socket.socket) -> bool:
    """If so its call is stale: the next agent may have found the lock free, and moved on."""
    poll = select.poll()
    poll.register(agent, select.POLLHUP)
    return bool(poll.poll(0))


def _open_backend(kind: type[Backend], definition: Definition, account: Account) -> Backend:
    """The environment is the user's word, so it is taken on only after the drop from root."""
    os.environ.update(PATH="/usr/local/bin:/usr/bin:/bin", USER=account.name, LOGNAME=account.name)
    with suppress(KeyError):
        entry = pwd.getpwuid(account.uid)
        os.environ.update(HOME=entry.pw_dir, SHELL=entry.pw_shell)
    os.environ.update(definition.spec.environment)
    return kind(definition, account.name)


def _perform(backend: Backend, call: calls.Call) -> object:
    match call:
        case calls.Check():
            return backend.check()
        case calls.Submit():
            return backend.submit(call)
        case calls.Poll():
            return backend.poll(call.handles)
        case calls.ReadLog():
            return backend.read_log(call.order)
        case calls.Cancel():
            backend.cancel(call.remote_ids)
            if call.saving:
                backend.ask_to_stop(call.saving)
        case calls.Tidy():
            backend.tidy(call)
    return None


def _failure(error: TaskqError, trace: str | None = None) -> Response:
    words = error.message[:_MESSAGE_CHARACTERS]
    return Response(error=(type(error).__name__, words, error.hint), traceback=trace)
