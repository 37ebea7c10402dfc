"""Running a command inside a job."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from subprocess import CompletedProcess

from taskq.connection import Connection
from taskq.shell import console
from taskq.shell.sender import Sender
from taskq.streams import open_stream
from taskq.submit.command import Command
from taskq_protocol.errors import InvalidInput, StreamBroken
from taskq_protocol.messages.visits import (
    COMMAND_BYTES,
    Begun,
    Consumed,
    Errors,
    Exited,
    FromJob,
    Interrupt,
    Run,
)
from taskq_protocol.values.units import format_size
from taskq_protocol.wire.streams import Stream

Sink = Callable[[bytes], None]

_STANDARD = (console.KEYBOARD, console.SCREEN, console.ERRORS)


def execute(
    connection: Connection,
    id: str,
    rank: int,
    command: Command | None,
    input: bytes | str | None,
    *,
    capture: bool,
) -> "CompletedProcess[bytes]":
    words, source = _words(command), _source(input, capture=capture)
    is_terminal = source == console.KEYBOARD and all(map(os.isatty, _STANDARD))
    output, errors = bytearray(), bytearray()
    sinks: list[Sink] = [partial(console.write, each) for each in _STANDARD[1:]]
    for file in filter(None, (sys.stdout, sys.stderr)):
        file.flush()
    with open_stream(connection, id, rank, "exec") as stream:
        stream.send(Run(words, console.window() if is_terminal else None))
        stream.expect(Begun)
        sinks = [output.extend, errors.extend] if capture else sinks
        exited = _converse(stream, Sender(stream, source, is_terminal=is_terminal), sinks)
    if exited.with_the_job:
        connection.notify(f"job {id} has ended, and the command with it")
    elif exited.with_the_keeper:
        connection.notify(
            f"the keeper of job {id} has died, which ends the command but not the job"
        )
    if capture:
        return CompletedProcess(words, exited.status, bytes(output), bytes(errors))
    return CompletedProcess(words, exited.status)


def _words(command: Command | None) -> list[str]:
    if command is None:
        return []
    if isinstance(command, str):
        words = ["/bin/bash", "-c", command]
    else:
        words = [
            os.fsdecode(it) if isinstance(it, bytes | os.PathLike) else str(it) for it in command
        ]
    if not words or not words[0]:
        raise InvalidInput("the command is empty", "leave it out for a shell")
    if any("\0" in word for word in words):
        raise InvalidInput("the command holds a NUL character")
    if len(json.dumps(words)) > COMMAND_BYTES:
        raise InvalidInput(
            f"the command is longer than {format_size(COMMAND_BYTES)}", "pass it as input"
        )
    return words


def _source(input: bytes | str | None, *, capture: bool) -> int | bytes:
    if isinstance(input, str):
        return os.fsencode(input)
    if input is not None:
        return bytes(memoryview(input))
    return b"" if capture or console.is_in_the_background() else console.KEYBOARD


def _converse(stream: Stream, sender: Sender, sinks: list[Sink]) -> Exited:
    exited: Exited | None = None
    screen = console.Screen()

    def tidy() -> None:
        if exited is None or exited.status < 0:
            screen.tidy()

    with ExitStack() as undo:
        if sender.is_terminal:
            sinks = [screen.show] * len(sinks)
            undo.callback(tidy)
            undo.enter_context(console.raw())
        undo.enter_context(sender)
        if sender.is_terminal:
            undo.enter_context(sender.following_the_window())
        else:
            undo.enter_context(console.handling(signal.SIGINT, _interrupter(sender)))
        try:
            exited = _show_output(stream, sender, sinks)
        except StreamBroken:
            if not (sender.escaped or sender.hung_up):
                raise
    return exited or Exited(-signal.SIGHUP)


def _show_output(stream: Stream, sender: Sender, sinks: list[Sink]) -> Exited:
    while True:
        match said := stream.receive(FromJob):
            case bytes():
                sinks[0](said)
            case Errors():
                sinks[1](said.data)
            case Consumed():
                sender.on_consumed(said.count)
            case Exited():
                return said
            case _:
                raise StreamBroken("the stream ended before the command did")


def _interrupter(sender: Sender) -> Callable[[], None]:
    """The first Ctrl-C is the command's. The second is ours, in case nothing answers."""

    def interrupt() -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sender.tell(Interrupt(signal.SIGINT))

    return interrupt
