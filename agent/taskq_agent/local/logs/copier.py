"""The process that copies a job's output to its log, so that it flows on if the keeper is killed.

It is a fork of the keeper, which costs no more than starting `cat`, and can mind the disk.
"""

import json
import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress

from taskq_agent.descriptors import PIPE_BYTES
from taskq_agent.local.forks import rename_fork
from taskq_agent.local.logs.log_writer import PIECE_BYTES, LogWriter
from taskq_agent.processes import COPIER_NAME
from taskq_protocol.host.spawning import close_all_but

Pipes = dict[int, Callable[[bytes], None]]  # each with what takes its bytes


def run(pipes: Pipes, writer: LogWriter, keeper: socket.socket, kept: list[int]) -> None:
    """Until no pipe has a writer, or the keeper says that the job has no process."""
    close_all_but(*pipes, keeper.fileno(), *kept)
    os.setsid()
    rename_fork(COPIER_NAME)
    _copy(pipes, writer, keeper)


def drain(pipe: int, write: Callable[[bytes], None]) -> None:
    """What is in the pipe now. Something outside the job may hold it, and write on."""
    with suppress(BlockingIOError):
        for _ in range(PIPE_BYTES // PIECE_BYTES):
            if data := os.read(pipe, PIECE_BYTES):
                write(data)
            if len(data) < PIECE_BYTES:
                break


def _copy(pipes: Pipes, writer: LogWriter, keeper: socket.socket) -> None:
    poll, told = select.poll(), _state(writer)
    for source in (*pipes, keeper.fileno()):
        poll.register(source, select.POLLIN)
    while pipes:
        ready = dict(poll.poll())
        if keeper.fileno() in ready:
            with suppress(ConnectionError):
                if keeper.recv(1):
                    return
            poll.unregister(keeper)
        for pipe in [each for each in pipes if each in ready]:
            with suppress(BlockingIOError):
                if data := os.read(pipe, PIECE_BYTES):
                    pipes[pipe](data)
                else:
                    poll.unregister(pipe)
                    del pipes[pipe]
        if told != _state(writer):
            told = _state(writer)
            with suppress(OSError):
                keeper.send(json.dumps(told).encode(), socket.MSG_DONTWAIT)


def _state(writer: LogWriter) -> tuple[str | None, bool, bool]:
    return writer.problem, writer.copy is not None, writer.left_out > 0
