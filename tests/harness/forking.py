"""Starts `taskq` as a fork of a process that has its code loaded, since loading costs the most.

The fork is the test's own child, and has the arguments, variables, folder, streams and session that
an exec would give it. A start that it could not match is made afresh.
"""

import marshal
import os
import re
import socket
import subprocess
import threading
from functools import cache
from pathlib import Path

from tests.harness import processes

_SERVER = Path(__file__).with_name("fork_server.py")
_ENTRY = ("taskq_cli.main", "taskq_cli.root")
# A daemon has only what it would load itself.
_DAEMONS = {
    "broker": (*_ENTRY, "taskq_cli.commands.daemons", "taskq_broker.daemon"),
    "agent": (*_ENTRY, "taskq_cli.commands.daemons", "taskq_agent.daemon"),
}
_COMMANDS = (
    *_ENTRY,
    "taskq.client.*",
    "taskq.submit.*",
    "taskq_cli.commands.*",
    "taskq_cli.drawing.*",
)
_IDENTITY = ("user", "group", "extra_groups")
_MATCHED = {"stdin", "stdout", "stderr", "cwd", "env", "start_new_session", *_IDENTITY}
_READ_AT_EXEC = ("PYTHON", "LD_", "LC_", "LANG", "TZ", "GLIBC_", "MALLOC_", "OPENSSL_")
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH")  # there is a server for each value
_INHERITED = re.compile(r"^(?:Umask|[UG]id|Groups|Sig(?:Blk|Ign)|CapEff|Cpus_allowed):.*", re.M)

_servers, _choosing = {}, threading.Lock()


def start(words, **options):
    """As `Popen`, for a `taskq` that is a Python script."""
    server = _server_for(words, options)
    return _Fork(server, words, **options) if server else subprocess.Popen(words, **options)


def _server_for(words, options):
    env, python = options["env"], _interpreter(words[0])
    if not (python and options["start_new_session"] and options.keys() <= _MATCHED):
        return None
    if _read_at_exec(env) != _USUAL or env.get("PYTHONPATH") not in (None, _USUAL_PYTHONPATH):
        return None
    command = (python, words[0], *_DAEMONS.get(words[1] if words[1:] else None, _COMMANDS))
    identity = {name: options.get(name) for name in _IDENTITY}
    key = command, str(identity), *map(env.get, _SEARCH_PATHS), _inherited()
    with _choosing:
        if key not in _servers:
            _servers[key] = _Server(*command, env=env, **identity)
    return _servers[key] if _servers[key].has_loaded_as_with(env) else None


def _read_at_exec(env):
    names = (name for name in env if name.startswith(_READ_AT_EXEC))
    return {name: env[name] for name in names if name not in _SEARCH_PATHS}


_USUAL, _USUAL_PYTHONPATH = _read_at_exec(os.environ), os.environ.get("PYTHONPATH")


@cache
def _interpreter(script):
    with open(script, "rb") as file:
        found = re.fullmatch(rb"#!(/\S*/python[\d.]*)\n", file.readline(4096))
    return found and os.fsdecode(found[1])


def _inherited():
    own = Path("/proc/thread-self")
    status = _INHERITED.findall((own / "status").read_text())
    return *status, (own / "limits").read_text(), (own / "cgroup").read_text()


class _Server:
    """It ends when this process does."""

    def __init__(self, python, *arguments, env, **identity):
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [python, "-c", _SERVER.read_text(), *arguments],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=env,
                start_new_session=True,
                **identity,
            )
        processes.spared.add(self._process.pid)
        loaded = self._requests.recv(1 << 16)
        assert loaded, "the fork server could not import taskq"
        self._read = {name: env.get(name) for name in marshal.loads(loaded)}

    def has_loaded_as_with(self, env):
        return all(env.get(name) == value for name, value in self._read.items())

    def fork(self, words, env, folder, streams):
        """The pid, or None if the fork could not take all that on."""
        processes.adopt_orphans()
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as reply:
            with theirs:
                socket.send_fds(self._requests, [b"."], [theirs.fileno(), folder, *streams])
            ours.sendall(marshal.dumps((list(map(os.fsencode, words)), variables)))
            ours.shutdown(socket.SHUT_WR)
            return int(reply.read() or 0) or None


class _Fork(subprocess.Popen):
    def __init__(self, server, words, **options):
        self._server = server
        super().__init__(words, **options)

    def _execute_child(self, *arguments):
        words, cwd, env, pipes = arguments[0], arguments[5], arguments[6], arguments[10:16]
        given = pipes[0], pipes[3], pipes[5]
        streams = [number if each == -1 else each for number, each in enumerate(given)]
        folder = os.open(cwd or ".", os.O_PATH | os.O_DIRECTORY)
        try:
            self.pid = self._server.fork(words, env, folder, streams)
        finally:
            os.close(folder)
        if self.pid:
            self._child_created = True
            self._close_pipe_fds(*pipes)
        else:
            super()._execute_child(*arguments)
