"""Joining the caller's terminal to a new one, which a job can have as its own."""

import fcntl
import os
import select
import signal
import socket
import termios
import tty
from contextlib import ExitStack, suppress
from typing import Any

from taskq.shell import handover

_KEYBOARD, _SCREEN = 0, 1
_CHUNK_BYTES = 64 << 10


def attach(link: socket.socket) -> bool:
    """Copies keys and output until the job lets go of `link`. False means a hang-up."""
    with ExitStack() as undo:
        ours, theirs = os.openpty()
        undo.callback(os.close, ours)
        undo.callback(os.close, theirs)
        # In the background this stops us until `fg`; till then the settings are a line editor's.
        termios.tcdrain(_KEYBOARD)
        settings = termios.tcgetattr(_KEYBOARD)
        termios.tcsetattr(theirs, termios.TCSANOW, settings)
        before = signal.signal(signal.SIGWINCH, lambda *_: _copy_size(ours))
        undo.callback(signal.signal, signal.SIGWINCH, before)
        _copy_size(ours)
        undo.callback(_restore, settings)
        tty.setraw(_KEYBOARD, termios.TCSADRAIN)  # Ctrl-C and Ctrl-Z are now the job's
        with suppress(ConnectionError):  # the job has ended, as the link will show
            handover.give(link, theirs)
        os.set_blocking(ours, False)
        try:
            return _copy(ours, link)
        except OSError:
            return False


def _copy(terminal: int, link: socket.socket) -> bool:
    typed = b""  # held back while the job does not read, so that its output never waits for that
    while True:
        sources = [terminal, link.fileno(), *([] if typed else [_KEYBOARD])]
        readable, writable, _ = select.select(sources, [terminal] if typed else [], [])
        if link.fileno() in readable:
            _drain(terminal)
            return True
        if _KEYBOARD in readable and not (typed := os.read(_KEYBOARD, _CHUNK_BYTES)):
            return False
        with suppress(BlockingIOError):
            if terminal in readable:
                _show(os.read(terminal, _CHUNK_BYTES))
            if writable:
                typed = typed[os.write(terminal, typed) :]


def _drain(terminal: int) -> None:
    """What the shell wrote last. A process that it left behind may write for ever."""
    left = _CHUNK_BYTES
    with suppress(BlockingIOError):
        while left > 0 and (data := os.read(terminal, left)):
            _show(data)
            left -= len(data)


def _show(data: bytes) -> None:
    while data:
        select.select([], [_SCREEN], [])
        data = data[os.write(_SCREEN, data) :]


def _copy_size(terminal: int) -> None:
    with suppress(OSError):
        fcntl.ioctl(
            terminal, termios.TIOCSWINSZ, fcntl.ioctl(_KEYBOARD, termios.TIOCGWINSZ, bytes(8))
        )


def _restore(settings: list[Any]) -> None:
    with suppress(termios.error):
        termios.tcsetattr(_KEYBOARD, termios.TCSADRAIN, settings)
