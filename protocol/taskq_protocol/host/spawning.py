"""Starting taskq's own processes, from a virtual environment or the one file alike."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2].split(':'); "
    f"from {__name__} import run_main; run_main(sys.argv[1], sys.argv[3:])"
)


def own_command(module: str, *arguments: str) -> list[str]:
    """The argv that runs `module.main(arguments)` on this process's code, whatever the cwd."""
    # The first entry is often the calling script's folder, which may hold a user's `random.py`.
    # Our own processes have no such entry, so theirs keep the order that they were given.
    first = 0 if sys.flags.safe_path else 1
    path = [entry for entry in (*sys.path[first:], *sys.path[:first]) if os.path.isabs(entry)]
    interpreter = [sys.executable, "-I", "-S", "-X", "utf8"]
    return [*interpreter, "-c", _BOOTSTRAP, module, ":".join(path), *arguments]


def run_main(module: str, arguments: list[str]) -> None:
    """The whole life of a process."""
    with exiting_at_once():
        with importing():
            main = __import__(module, fromlist=["main"]).main
        main(arguments)


@contextmanager
def importing() -> Iterator[None]:
    """Looking for garbage among what is imported would take a third of a short life."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def exiting_at_once() -> Iterator[None]:
    """Around all that a process does, to spare it the freeing of each object as it ends.

    Its threads are still waited for, and what it has registered with `atexit` still runs.
    """
    status: object = None

    @atexit.register  # the first in is the last to run
    def leave() -> None:
        if isinstance(status, int):
            with suppress(OSError, ValueError):  # Python's own exit then deals with the stream
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(status)

    try:
        yield
        status = 0
    except SystemExit as leaving:
        status = leaving.code or 0
        raise


def own_file() -> str | None:
    """The one file, if that started this process. Its path lasts through upgrades."""
    named = sys._xoptions.get("taskq_file")
    return os.path.abspath(named) if named else None


def close_all_but(*kept: int) -> None:
    """conda's Python has no `close_range`, and makes a system call for each number in a range."""
    try:
        end = max(map(int, os.listdir("/proc/self/fd"))) + 1
    except OSError:  # as in a container's mounts
        end = 1 << 16
    low = 0
    for high in (*sorted(kept), end):
        if high > low:
            os.closerange(low, high)
        low = high + 1


def set_process_name(name: str) -> None:
    """Shows in `top`, and keeps a user's `pkill python` away from us."""
    _prctl(_PR_SET_NAME, name.encode())


def end_with_parent(signal: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal)


def adopt_orphans(adopts: bool = True) -> None:
    """Makes this process the parent of any descendant that loses its own."""
    _prctl(_PR_SET_CHILD_SUBREAPER, int(adopts))


def _prctl(option: int, value: int | bytes) -> None:
    import ctypes  # clients import this module, and never need it

    argument = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    if ctypes.CDLL(None, use_errno=True).prctl(option, argument, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def shell_status(status: int) -> int:
    """As a shell gives it, of a status that is negative for a signal."""
    return status if status >= 0 else 128 - status
