"""Leaving by an exception at a signal, so that the terminal gets its settings back."""

import signal
from collections.abc import Callable
from typing import NoReturn

import typer


def _leave(number: int, _frame: object) -> NoReturn:
    raise typer.Exit(128 + number)


def leave_at_signals(leave: Callable[[int, object], NoReturn] = _leave) -> None:
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, leave)
