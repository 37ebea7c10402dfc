"""Imports taskq once, and becomes `taskq ARGUMENTS` in a fork for each request from forking.py.

It is run as text, by users who may be unable to read the tests, so it imports nothing of theirs.
"""

import ctypes
import gc
import io
import marshal
import mmap
import os
import pkgutil
import socket
import sys
import sysconfig
from importlib import import_module

_PR_SET_MM, _PR_SET_MM_MAP = 35, 14
_libc = ctypes.CDLL(None, use_errno=True)
_libc.sbrk.restype = ctypes.c_uint64
_prctl = _libc.prctl
_prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong]


def load(names):
    """Imports these, where `a.*` is all beneath `a`. Returns the variables that they read."""
    read, plain = set(), type(os.environ)

    class Watched(plain):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

    gc.disable()
    sysconfig.get_config_vars()  # it reads HOME, for a folder that no venv uses
    os.environ.__class__ = Watched
    for name in names:
        module = import_module(name.removesuffix(".*"))
        if name.endswith(".*"):
            for each in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
                import_module(each.name)
    os.environ.__class__ = plain
    gc.freeze()
    gc.enable()
    return read


def serve(requests):
    """Returns only in a fork, with its descriptors, once the test's process has adopted it."""
    while descriptors := socket.recv_fds(requests, 1, 5)[1]:
        adopted, adopting = os.pipe()
        if not (middle := os.fork()):
            if os.fork():
                os._exit(0)
            requests.close()
            os.close(adopting)
            os.read(adopted, 1)
            os.close(adopted)
            return descriptors
        os.waitpid(middle, 0)
        for descriptor in (adopted, adopting, *descriptors):
            os.close(descriptor)
    os._exit(0)


def become(caller, folder, *streams):
    """Takes on all that an exec would have given it. Returns memory that must stay mapped."""
    with open(caller, "rb", closefd=False) as request:
        words, variables = marshal.loads(request.read())
    os.setsid()
    os.fchdir(folder)
    os.environb.clear()
    os.environb.update(variables)
    sys.argv = list(map(os.fsdecode, words))
    sys.orig_argv = [sys.executable, *sys.argv]
    shown = show_in_proc(sys.orig_argv, variables)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        reopen(number, name)
    os.write(caller, b"%d" % os.getpid())
    for descriptor in (caller, folder, *streams):
        os.close(descriptor)
    return shown


def show_in_proc(words, variables):
    """taskq reads `cmdline` and `environ` there, as do `ps` and `pkill`."""
    arguments = b"".join(os.fsencode(word) + b"\0" for word in words)
    text = arguments + b"".join(b"%s=%s\0" % pair for pair in variables.items())
    memory = mmap.mmap(-1, len(text), mmap.MAP_PRIVATE)
    memory.write(text)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    middle, end = start + len(arguments), start + len(text)
    with open("/proc/self/stat", "rb") as file:
        stat = file.read().rpartition(b")")[2].split()
    kept = (int(stat[field - 3]) for field in (26, 27, 45, 46, 47, 47, 28))  # as in proc(5)
    no_file = 0xFFFFFFFF << 32
    mm_map = (ctypes.c_uint64 * 13)(*kept, start, middle, middle, end, 0, no_file)
    mm_map[5] = _libc.sbrk(0)  # last, since allocating moves it
    if _prctl(_PR_SET_MM, _PR_SET_MM_MAP, mm_map, ctypes.sizeof(mm_map), 0):
        raise OSError(ctypes.get_errno(), "prctl failed")
    with open("/proc/self/comm", "w") as name:
        name.write(os.path.basename(words[1]))
    return memory


def reopen(number, name):
    """As Python does at its start, since a stream remembers what kind of file it has."""
    old = getattr(sys, name)
    unbuffered = old.write_through
    mode, buffering = ("wb", 0 if unbuffered else -1) if number else ("rb", -1)
    binary = open(number, mode, buffering, closefd=False)  # noqa: SIM115
    by_line = not unbuffered and (number == 2 or binary.isatty())
    new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, unbuffered)
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


def main(script, *modules):
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec")
    requests = socket.socket(fileno=os.dup(0))
    requests.send(marshal.dumps(load(modules)))
    descriptors = serve(requests)
    try:
        main.shown = become(*descriptors)
    except OSError:
        os._exit(1)  # the caller starts it afresh, and so meets the real error, if there is one
    exec(code, {"__name__": "__main__", "__file__": script})


if __name__ == "__main__":
    main(*sys.argv[1:])
