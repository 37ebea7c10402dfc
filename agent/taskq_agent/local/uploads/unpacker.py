"""The unpacker process: it sees to it, as the user, that an upload has its copy on this node."""

import fcntl
import os
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from msgspec import Struct

from taskq_agent.account import Account
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.local.removal import remove_tree
from taskq_agent.local.uploads.copying import Copy
from taskq_agent.local.user_folders import make_user_folder
from taskq_agent.uploads.store import HeadStore
from taskq_protocol.errors import BrokerUnavailable, NotReady, StreamBroken, TaskqError
from taskq_protocol.host.spawning import end_with_parent, set_process_name
from taskq_protocol.host.uploads import UNFINISHED
from taskq_protocol.messages.uploads import Get, Upload, Wanted
from taskq_protocol.values.units import format_size
from taskq_protocol.wire.codec import pack, unpack
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.uploads import receive_manifest

T = TypeVar("T")

FETCHING = "fetching its upload"

_WORD_SECONDS = 2.0
_RETRY_SECONDS = 1.0


class Task(Struct, kw_only=True):
    upload: Upload
    place: str
    account: Account
    store: HeadStore
    node: str


class Word(Struct):
    """`unfit` is the node's failure, and `failed` the job's."""

    state: Literal["waiting", "done", "unfit", "failed"]
    message: str = ""


def main(_arguments: list[str]) -> None:
    set_process_name("taskq-unpacker")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with socket.socket(fileno=0) as agent:
        task = unpack(agent.recv(MESSAGE_BYTES), Task)
        try:
            _Unpacker(task, agent).run()
            word = Word("done")
        except TaskqError as error:
            word = Word("failed", str(error))
        except OSError as error:
            folder = Path(task.place).parents[1]
            why = f"cannot copy its upload to {folder} on {task.node}: {error.strerror}"
            word = Word("unfit", f"{why}; see upload_dir under [agent]")
        agent.send(pack(word))


class _Unpacker:
    def __init__(self, task: Task, agent: socket.socket) -> None:
        self._task, self._agent, self._place = task, agent, Path(task.place)
        self._next_word = time.monotonic() + _WORD_SECONDS

    def run(self) -> None:
        task, own = self._task, self._place.parent
        make_user_folder(own, task.account.uid)
        task.account.become()
        end_with_parent(signal.SIGKILL)
        os.umask(0o022)
        with (own / "lock").open("ab") as lock:
            # One byte for each upload. Jobs with the same take turns, so only the first downloads.
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, int(task.upload.digest[:7], 16))
            if not self._place.exists():
                self._make(Path(task.place + UNFINISHED))

    def _make(self, draft: Path) -> None:
        remove_tree(str(draft))
        try:
            copy = Copy(draft, self._patiently(self._manifest))
            copy.begin()
            self._patiently(lambda it: copy.download(it, self._task.upload, self._on_progress))
            copy.finish(self._place)
        finally:
            remove_tree(str(draft))

    def _manifest(self, stream: Stream) -> bytes:
        stream.send(Get(self._task.upload))
        packed = receive_manifest(stream, self._task.upload)
        stream.send(Wanted([]))
        return packed

    def _patiently(self, use: Callable[[Stream], T]) -> T:
        """For as long as the job is wanted. The agent ends us when it is not."""
        while True:
            try:
                with self._task.store.open() as stream:
                    return use(stream)
            except (BrokerUnavailable, NotReady, StreamBroken) as error:
                self._say(f"{FETCHING}: {error.message}; trying again")
                time.sleep(_RETRY_SECONDS)

    def _on_progress(self, done: int, size: int) -> None:
        self._say(f"{FETCHING}: {100 * done // size}% of {format_size(size)}")

    def _say(self, message: str) -> None:
        if (now := time.monotonic()) >= self._next_word:
            self._next_word = now + _WORD_SECONDS
            self._agent.send(pack(Word("waiting", message)))
