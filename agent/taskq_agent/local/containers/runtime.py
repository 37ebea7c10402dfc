"""What a holder needs of a container runtime. Part of the holder."""

import os
import re
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from taskq_agent import processes
from taskq_agent.local.containers.line import Call, Line
from taskq_agent.local.containers.plan import Plan
from taskq_agent.local.removal import remove_tree
from taskq_protocol.values.images import Mount

# The container's one process of the runtime's making. It is there for the command to find.
RESIDENT = "echo pid $$; read _"

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_FOR_ANY_PULL = r"(?i:(https?|no|all)_proxy)|DOCKER_CONFIG|SSL_CERT_(FILE|DIR)"


class Runtime(ABC):
    """`work` is a folder that this container has to itself, and `variables` are the job's."""

    pull_variables: str  # a pattern for those of the job's that tell it how to reach a registry

    def __init__(self, plan: Plan, variables: Mapping[str, str], work: str, line: Line) -> None:
        self.plan, self.variables, self.work, self.line = plan, variables, work, line
        self._calls: list[Call] = []

    def find(self) -> str | None:
        """The image as `start` takes it, if it needs no pulling."""
        return self.plan.image if self.plan.image.startswith("/") else None

    @abstractmethod
    def shelf_of(self, name: str) -> str:
        """Images for which this is the same are kept together."""

    @abstractmethod
    def pull(self, name: str, shelf: str, *, alone: bool) -> str:
        """Returns the image as `start` takes it. While it is `alone`, no job uses the shelf."""

    @abstractmethod
    def start(self, image: str, shelf: str | None, mounts: Sequence[Mount]) -> tuple[int, int]:
        """Returns the `resident` and the `identity` of an `Entrance`."""

    def stop(self) -> None:  # noqa: B027
        """Before its processes are killed."""

    def remove(self, folder: str) -> None:
        remove_tree(folder)

    def call(self, command: Sequence[str], variables: Mapping[str, str]) -> Call:
        """Of the job's variables it gets none, so they neither steer it nor pass through it."""
        places = (self.plan.program, os.path.realpath(self.plan.program))  # its helpers are there
        path = ":".join([*map(os.path.dirname, places), _SYSTEM_PATH])
        least = {"PATH": path, "HOME": self.work, "TMPDIR": self.work}
        self._calls.append(Call(command, least | dict(variables), self.work))
        return self._calls[-1]

    def access_to_registries(self) -> dict[str, str]:
        pattern = f"{_FOR_ANY_PULL}|{self.pull_variables}"
        found = {name: it for name, it in self.variables.items() if re.fullmatch(pattern, name)}
        home = self.variables.get("HOME", "")
        return found | ({"HOME": home} if os.access(home, os.W_OK) else {})


def end_helpers() -> None:
    """Kills all that the runtime has started. None of it serves another job."""
    while family := processes.beneath():
        processes.signal_each(family, signal.SIGKILL)
        time.sleep(0.01)
    processes.reap()
