"""The log reader process. It runs as one user, so it reads nothing that they could not."""

import os
import signal
import socket
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from taskq_agent.account import Account
from taskq_agent.local.user_files import Files
from taskq_agent.logs.pieces import CHUNK_BYTES, LOG_NAME, from_copy, read_piece
from taskq_agent.logs.times import Times, log_name
from taskq_protocol.host import snapshots
from taskq_protocol.host.log_rests import name_rest
from taskq_protocol.host.spawning import set_process_name
from taskq_protocol.messages.attempts import DropLogs, FetchLog, LogData, LogExtent
from taskq_protocol.wire.codec import pack, unpack

_START_SECONDS = 20
_FINISH_SECONDS = 3600  # for what is still being deleted
_MOST_READS = 512
_STACK_BYTES = 512 << 10
_LONG_BYTES = 8 << 20  # less than this has come in pieces before a stream is open


def main(arguments: list[str]) -> None:
    set_process_name("taskq-reader")
    # msgspec imports modules the first time that it meets a type, which the user may not read.
    unpack(b"\x90", list[FetchLog | DropLogs])
    signal.alarm(_START_SECONDS)  # which is fatal, and so ends a wait for a disk that hangs
    files = Files(Account.from_arguments(arguments))
    signal.alarm(0)
    agent, threads = socket.socket(fileno=0), threading.BoundedSemaphore(_MOST_READS)
    threading.stack_size(_STACK_BYTES)

    def reply(order: FetchLog) -> None:
        with suppress(OSError):
            agent.send(pack(_answer(files, order)))
        threads.release()

    # Each read has a thread, so that a log on a disk that hangs holds up no other.
    with ThreadPoolExecutor(1) as deleter:
        while request := agent.recv(CHUNK_BYTES):
            order: FetchLog | DropLogs = unpack(request, FetchLog | DropLogs)  # type: ignore[arg-type]
            if isinstance(order, DropLogs):
                deleter.submit(_delete, files, order)
            elif threads.acquire(blocking=False):  # or else the agent soon replaces this reader
                threading.Thread(target=reply, args=[order], daemon=True).start()
        signal.alarm(_FINISH_SECONDS)


def _delete(files: Files, order: DropLogs) -> None:
    if order.snapshot:
        snapshots.discard(os.path.dirname(order.snapshot))
    elif isinstance(files.logs, int):
        _drop(files.logs, order)


def _drop(folder: int, order: DropLogs) -> None:
    """Only ever in the user's log folder, and only files that are named as ours are."""
    names = set(order.names)
    if order.all_older_than is not None:
        names = {name for name in os.listdir(folder) if log_name(name) not in names}
    before = time.time() - (order.all_older_than or 0)
    for name in filter(LOG_NAME.fullmatch, names):
        with suppress(OSError):
            if order.all_older_than is None or os.stat(name, dir_fd=folder).st_mtime < before:
                os.unlink(name, dir_fd=folder)


def _answer(files: Files, order: FetchLog) -> LogData:
    if own := from_copy(order):
        with suppress(OSError):
            return _read(files, own, order.log)
    try:
        return _read(files, order, order.log)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        return LogData(ticket=order.ticket, error=f"{order.log.path}: {why}")


def _read(files: Files, order: FetchLog, log: LogExtent) -> LogData:
    """`order` is for `log`, or for its copy."""
    with ExitStack() as opened:
        opened.callback(os.close, file := files.open(order.log.path, os.O_RDONLY))
        status, times, records = os.fstat(file), None, None
        if order.times and log.times and log.began:
            with suppress(OSError):
                opened.callback(os.close, records := files.open(files.own(log.times), os.O_RDONLY))
            times = Times(log.began, status, records, of_a_copy=order.log is not log)
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        piece = read_piece(order, size, lambda count, start: os.pread(file, count, start), times)
        end = min(size, order.log.end or size)
        if piece.more and not order.times and end - piece.offset > _LONG_BYTES:
            piece.rest = name_rest(file, order.log.path, piece.offset, end)
        return piece
