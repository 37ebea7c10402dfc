"""Putting styled lines on the terminal. Only `cell` makes them from a job's own text."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from taskq.text import printable

_STATE_STYLES = {
    **dict.fromkeys(("succeeded", "free", "up"), "green"),
    **dict.fromkeys(("running", "allocated", "shared"), "cyan"),
    **dict.fromkeys(("pending", "draining", "booked", "settling"), "yellow"),
    **dict.fromkeys(("failed", "unhealthy", "unreachable"), "bold red"),
    **dict.fromkeys(("cancelled", "excluded"), "dim"),
    "foreign": "magenta",
}
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[2K", "\x1b[J"


def cell(value: object, style: str = "") -> Text:
    """`value` as inert text: neither markup nor escapes in it have any effect."""
    return Text.assemble(("" if value is None else printable(str(value)), style))


def state_cell(state: str) -> Text:
    return cell(state, _STATE_STYLES.get(state, ""))


def screen_width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def console(*, stderr: bool = False) -> Console:
    # rich itself takes NO_COLOR to allow bold and dim.
    return Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def draw(lines: list[Text]) -> None:
    print(_styled(lines), end="", flush=True)


def _styled(lines: list[Text]) -> str:
    screen = console()
    if screen.color_system is None:
        return "".join(f"{line.plain}\n" for line in lines)
    with screen.capture() as captured:
        for line in lines:
            screen.print(line, soft_wrap=True)
    return captured.get()


def can_redraw() -> bool:
    return sys.stdout.isatty() and not console().is_dumb_terminal


@contextmanager
def full_screen() -> Iterator[Callable[[list[Text], str | None], None]]:
    """Gives a function that replaces the screen's contents with lines and a footnote."""

    def show(lines: list[Text], footnote: str | None) -> None:
        rows = [row for line in lines for row in line.split(allow_blank=True)]
        room = max(1, shutil.get_terminal_size().lines - 3)
        if len(rows) > room:
            footnote = f"{len(rows) - room} more lines do not fit"
        footer = cell(f"{time.strftime('%H:%M:%S')}  {footnote or 'Ctrl-C leaves'}", "dim")
        footer.truncate(screen_width(), overflow="ellipsis")
        frame = _styled([*rows[:room], Text(), footer]).replace("\n", "\n" + _CLEAR_LINE)
        print(_HOME + _CLEAR_LINE + frame + _CLEAR_BELOW, end="", flush=True)

    with console().screen(hide_cursor=False):
        yield show
