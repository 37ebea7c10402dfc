"""A job's container, as its keeper sees it. Part of the keeper process."""

import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from taskq_agent import processes
from taskq_agent.local.containers.holder import hold
from taskq_agent.local.containers.mounts import mounts_of, seal_surroundings
from taskq_agent.local.containers.plan import Plan
from taskq_agent.local.containers.variables import merged
from taskq_agent.local.forks import Adjustments, fork
from taskq_agent.local.programs import LaunchFailure, find_program, spawn
from taskq_agent.local.visits.interior import Interior
from taskq_protocol.host.namespaces import ENTRANCE_VARIABLE, Entrance
from taskq_protocol.host.proc import first_variables
from taskq_protocol.host.spawning import adopt_orphans
from taskq_protocol.values.images import IMAGES_SHELL

T = TypeVar("T")

_LOOK_SECONDS = 0.1
_SLOW_START_SECONDS = 3.0
# A job's time limit has not begun, and nothing else would free its GPUs from a pull that stalls.
_PATIENCE_HOURS = 3
_LEAST_CLOSING_SECONDS, _MOST_CLOSING_SECONDS = 3.0, 30.0
_MESSAGE_BYTES = 16 << 10
_BASH = "/bin/bash"


class Container:
    def __init__(self, claim: dict[str, Any]) -> None:
        self._plan, self._node = Plan(*claim["container"]), claim["node"]
        self._command: list[str] = claim["command"]
        self._line: socket.socket | None = None
        self._notes: list[str] = []

    def open(self, variables: dict[str, str], bide: Callable[[str | None], None]) -> None:
        """`bide` is called often, with the reason for waiting if there is one, and may raise."""
        try:
            self._line = _start_holder(self._plan, variables, self._node)
        except OSError as error:
            raise LaunchFailure.of(error, "cannot start a process", "shortage") from None
        resident, identity = self._await_holder(self._line, bide)
        self._entrance = Entrance(resident, identity, self._plan.folder)
        bide(None)

    def find_command(self, variables: dict[str, str]) -> None:
        """In the image, by the image's PATH."""
        own = self._command[self._plan.host_words :]

        def look() -> tuple[str, list[str], dict[str, str]]:
            environment = merged(self._plan, variables, of_the_image)
            if self._plan.snapshot:
                _check_tools_of_snapshots(environment)
            command = _with_a_shell(own, environment)
            try:
                return find_program(command[0], environment), command, environment
            except LaunchFailure as failure:
                raise LaunchFailure(f"in {self._plan.image}: {failure}") from None

        if self._plan.runtime == "podman":  # under Apptainer all of the image is read-only
            mounts = mounts_of(self._plan, variables)
            self._inside(lambda: seal_surroundings(mounts))
        of_the_image = _variables_of(self._entrance.resident)
        self._program, self._own, self._variables = self._inside(look)

    @property
    def interior(self) -> Interior:
        return Interior(self._variables, self._entrance)

    @property
    def command(self) -> list[str]:
        return [self._program, *self._own[1:]]

    def spawn(self, streams: Sequence[int], adjustments: Adjustments) -> int:
        """The command becomes the keeper's child, since its parent leaves at once."""
        for note in self._notes:
            with suppress(OSError):
                os.write(streams[1], os.fsencode(f"taskq: {note}\n"))
        program, own, variables = self._program, self._own, self._variables
        if not (host := self._command[: self._plan.host_words]):
            return self._inside(lambda: spawn(program, own, variables, streams, ()), adjustments)
        for_the_linker = {name: it for name, it in variables.items() if name.startswith("LD_")}
        variables = {name: it for name, it in variables.items() if name not in for_the_linker}
        variables[ENTRANCE_VARIABLE] = json.dumps([self._entrance, for_the_linker])
        return spawn(host[0], [*host, program, *own[1:]], variables, streams, adjustments)

    def close(self, due: float) -> None:
        """It is brief if the job was `due` to end. A later holder removes what is left."""
        if not (line := self._line):
            return
        now, self._line = time.monotonic(), None
        deadline = min(max(due, now + _LEAST_CLOSING_SECONDS), now + _MOST_CLOSING_SECONDS)
        with line, suppress(OSError):
            line.shutdown(socket.SHUT_WR)
            while select.select([line], [], [], max(0.0, deadline - time.monotonic()))[0]:
                if not line.recv(_MESSAGE_BYTES):
                    break
        # A holder that is late, or the helpers of one that was killed. The job's own are gone.
        keeper = processes.child(os.getpid())
        with suppress(OSError):
            for each in processes.everything():
                if each.process != keeper and processes.bears_mark(each.process.pid, keeper):
                    each.process.signal(signal.SIGKILL)

    def _await_holder(self, line: socket.socket, bide: Callable[[str | None], None]) -> list[int]:
        began = since = time.monotonic()
        image, waiting = self._plan.image, None
        while (now := time.monotonic()) - began < _PATIENCE_HOURS * 3600:
            slow = f"unpacking {image}" if now - since > _SLOW_START_SECONDS else None
            bide((why := waiting or slow) and f"{why} on {self._node}")
            if not select.select([line], [], [], _LOOK_SECONDS)[0]:
                continue
            match json.loads(line.recv(_MESSAGE_BYTES) or "null"):
                case {"waiting": waiting}:
                    since = time.monotonic()
                case {"note": note}:
                    self._notes.append(note)
                case {"ready": pids}:
                    return list(pids)
                case {"failure": message, "cause": cause}:
                    raise LaunchFailure(message, cause)
                case None:
                    raise LaunchFailure(f"the process that was starting {image} was killed")
        raise LaunchFailure(f"{image} was not ready on {self._node} after {_PATIENCE_HOURS} hours")

    def _inside(self, call: Callable[[], T], adjustments: Adjustments = ()) -> T:
        """In a fork, since there is no way back out. `adjustments` may need the node's paths."""

        def answer() -> dict[str, Any]:
            try:
                for step in adjustments:
                    step()
                self._entrance.enter()
                return {"result": call()}
            except LaunchFailure as failure:
                return {"failure": [str(failure), failure.cause]}
            except OSError as error:
                return {"failure": [f"cannot enter {self._plan.image} on {self._node}: {error}"]}

        try:
            said = _in_a_fork(answer)
        except OSError as error:
            raise LaunchFailure.of(error, "cannot start a process", "shortage") from None
        if "result" not in said:
            raise LaunchFailure(*said.get("failure", ["it was killed as it entered its container"]))
        result: T = said["result"]
        return result


def _start_holder(plan: Plan, variables: dict[str, str], node: str) -> socket.socket:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

    def start_and_leave() -> None:
        fork(lambda: hold(plan, variables, node, theirs))

    adopt_orphans(False)
    try:
        with theirs:
            parent = fork(start_and_leave)
        os.waitpid(parent, 0)
    finally:
        adopt_orphans()
    return ours


def _in_a_fork(call: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    reading, writing = os.pipe()
    with open(reading) as answer:
        with open(writing, "w") as file:
            pid = fork(lambda: print(json.dumps(call()), file=file, flush=True))
        text = answer.read()
    return dict(json.loads(text)) if os.waitpid(pid, 0)[1] == 0 and text else {}


def _variables_of(pid: int) -> dict[str, str]:
    try:
        return first_variables(pid)
    except OSError as error:
        raise LaunchFailure.of(error, "cannot read the variables of its image") from None


def _check_tools_of_snapshots(variables: dict[str, str]) -> None:
    """With busybox's, the job would go on, and run the code as it is now."""
    trial = [_BASH, "-p", "-c", "command -p realpath -qzm / && command -p stat --printf %n /"]
    with suppress(OSError):
        if not subprocess.run(trial, env=variables, input=b"", capture_output=True).returncode:
            return
    raise LaunchFailure(f"--snapshot needs {_BASH} and GNU coreutils, which the image lacks")


def _with_a_shell(command: list[str], variables: dict[str, str]) -> list[str]:
    """Shell text was given the bash of the submitter's machine."""
    if os.path.exists(_BASH) or not (command[:2] == [_BASH, "-c"] or command == [*IMAGES_SHELL]):
        return command
    with suppress(LaunchFailure):
        return [find_program("bash", variables), *command[1:]]
    return ["/bin/sh", *command[1:]] if command[1] == "-c" else ["/bin/sh"]
