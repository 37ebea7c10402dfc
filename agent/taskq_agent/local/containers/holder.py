"""The holder process: it has a runtime make a job's container, and clears up after both.

It is a fork of the keeper, in the job's cgroup, but not among the keeper's descendants. So the
runtime's helpers, which are its own, get none of the job's signals and do not keep the job alive.
"""

import os
import signal
import socket
import time
from collections.abc import Mapping
from contextlib import suppress

from taskq_agent import processes
from taskq_agent.local.containers.apptainer import Apptainer
from taskq_agent.local.containers.line import Dismissed, Line
from taskq_agent.local.containers.mounts import mounts_of
from taskq_agent.local.containers.plan import Plan
from taskq_agent.local.containers.podman import Podman
from taskq_agent.local.containers.runtime import Runtime, end_helpers
from taskq_agent.local.containers.storage import Storage
from taskq_agent.local.forks import rename_fork
from taskq_agent.local.programs import LaunchFailure
from taskq_protocol.host.namespaces import keep_mounts_private
from taskq_protocol.host.spawning import adopt_orphans, close_all_but

_RUNTIMES: dict[str, type[Runtime]] = {"apptainer": Apptainer, "podman": Podman}
_LOOK_SECONDS = 1.0


class Holder:
    def __init__(self, plan: Plan, variables: Mapping[str, str], node: str, line: Line) -> None:
        self._plan, self._variables, self._node, self._line = plan, variables, node, line
        self._storage = Storage(f"{plan.storage}/{plan.runtime}", line)
        self._runtime: Runtime | None = None
        self._mounts: str | None = None  # the container's namespace
        self._doing = f"cannot keep containers in {plan.storage} on {node}"

    def run(self) -> None:
        try:
            self._serve()
        except Dismissed:
            pass
        except LaunchFailure as failure:
            self._fail(failure)
        except OSError as error:
            why = ": ".join(map(str, filter(None, (error.filename, error.strerror)))) or error
            self._fail(LaunchFailure(str(why), "unfit"))
        except Exception as error:  # nothing else would ever hear of it
            self._fail(LaunchFailure(repr(error)))
        self._clear_up()

    def _serve(self) -> None:
        plan, line, node = self._plan, self._line, self._node
        if os.geteuid() == 0:
            keep_mounts_private()
        work = self._storage.new_work_folder()
        runtime = self._runtime = _RUNTIMES[plan.runtime](plan, self._variables, work, line)
        self._doing = f"cannot start {plan.image} on {node}"
        mounts = mounts_of(plan, self._variables)
        image, shelf = runtime.find(), None
        if image is None:
            self._doing = f"{plan.runtime} cannot pull {plan.image} on {node}"
            image, shelf = self._storage.fetch(runtime)
        elif image.startswith("/"):
            os.stat(image)
        self._doing = f"{plan.runtime} cannot start {plan.image} on {node}"
        line.tell(waiting=None)
        resident, identity = runtime.start(image, shelf, mounts)
        self._mounts = _mounts_of(resident)
        line.tell(ready=[resident, identity])
        for folder in self._storage.abandoned():
            runtime.remove(folder)
        line.pause(None)

    def _fail(self, failure: LaunchFailure) -> None:
        self._line.tell(failure=f"{self._doing}: {failure}", cause=failure.cause)

    def _clear_up(self) -> None:
        while self._is_in_use():  # its keeper was killed, and the job runs on
            time.sleep(_LOOK_SECONDS)
        if runtime := self._runtime:
            runtime.stop()
            end_helpers()
            runtime.remove(runtime.work)
            end_helpers()

    def _is_in_use(self) -> bool:
        table = processes.everything() if self._mounts else []
        others = {*table} - {*processes.descendants([os.getpid()], table)}
        return any(_mounts_of(each.process.pid) == self._mounts for each in others)


def _mounts_of(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt")
    return None


def hold(plan: Plan, variables: Mapping[str, str], node: str, keeper: socket.socket) -> None:
    """In a new fork of the keeper."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    line = Line(socket.socket(fileno=os.dup2(keeper.detach(), 3, inheritable=False)))
    close_all_but(0, 1, 2, 3)
    os.setsid()
    os.chdir("/")
    os.umask(0o022)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    rename_fork(processes.HOLDER_NAME)
    adopt_orphans()
    Holder(plan, variables, node, line).run()
