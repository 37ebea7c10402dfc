"""The processes of an attempt whose keeper was killed. The agent sees them to their end."""

import signal
import time

from taskq_agent import inspection, processes
from taskq_agent.local import cgroups
from taskq_agent.local.batch.signalling import Dismissal
from taskq_agent.local.claims import UNKNOWN_UID, Claim
from taskq_agent.local.signals.forewarning import Forewarning
from taskq_agent.local.signals.stopping import Stopping
from taskq_agent.processes import Process, Status
from taskq_protocol.values.job_variables import ATTEMPT_KEY

_SEARCH_SECONDS = 5.0


class Orphans:
    def __init__(self, claim: Claim, command: Process | None) -> None:
        self.members: set[Process] = set()
        self._claim, self._command = claim, command
        self._strangers: set[Process] = set()
        self._next_search = 0.0
        self._kill_at: float | None = None
        self._stopping: Stopping | Dismissal | None = None
        self._warning = None
        if text := claim.execution.signal:
            self._warning = Forewarning(text, self._search)
        self._is_new, self._warns = True, False

    @property
    def warned(self) -> bool:
        return self._warning is not None and self._warning.was_given(self._claim.grace)

    def warn_of(self, limit: float) -> None:
        """Called often. A warning that was due before the keeper died is taken to be given."""
        if not self._warning or self._kill_at is not None:
            return
        if self._is_new:  # the keeper may have been holding some
            self._search()
            self._signal(signal.SIGCONT)
            self._is_new = False
        self._warns |= time.monotonic() < self._warning.moment(limit)
        if self._warns:
            self._warning.advance(limit)

    def end(self, grace: float) -> None:
        """A later call may shorten the grace."""
        kill_at = time.monotonic() + max(0.0, grace)
        if self._kill_at is None and grace > 0:
            self._stopping = (Dismissal if self._claim.facts else Stopping)(self._search)
            self._stopping.advance(kill_at)
        self._kill_at = min(kill_at, self._kill_at or kill_at)

    def remain(self) -> bool:
        """Called often. As a keeper would, it ends those that outlast the command."""
        now = time.monotonic()
        command_runs = self._command is not None and self._command.alive
        if not command_runs or self._kill_at is not None or now >= self._next_search:
            self._next_search = now + _SEARCH_SECONDS
            self._search()
        if self._command and not command_runs:
            self.end(self._claim.grace)
        if self._kill_at is not None and now >= self._kill_at:
            self._signal(signal.SIGKILL)
            if self._claim.cgroup:
                cgroups.kill(self._claim.cgroup)
            if now - self._kill_at > processes.STUCK_SECONDS:
                return not all(member.stuck for member in self.members)
        elif self._stopping and self._kill_at is not None:
            self._stopping.advance(self._kill_at)
        return bool(self.members)

    def _signal(self, number: int) -> None:
        for member in self.members:
            member.signal(number)

    def _search(self) -> list[Status]:
        table = processes.everything()
        in_cgroup = cgroups.members(self._claim.cgroup) if self._claim.cgroup else set()
        found = [each for each in table if each.process.pid in in_cgroup or self._is_ours(each)]
        found += processes.descendants([each.process.pid for each in found], table)
        self.members = {each.process for each in found}
        self._strangers = {each.process for each in table} - self.members
        return list(dict.fromkeys(found))

    def _is_ours(self, status: Status) -> bool:
        process, command = status.process, self._command
        if process in self.members:
            return True
        if process in self._strangers or process.start < self._claim.keeper.start:
            return False
        # The record that names the command is the user's to write, so it is not taken on trust.
        if inspection.real_uid(process.pid) != self._claim.uid:
            return self._claim.uid == UNKNOWN_UID and self._has_our_key(process)
        if command and status.session == command.pid and command.alive:
            return True
        return processes.bears_mark(process.pid, self._claim.keeper) or self._has_our_key(process)

    def _has_our_key(self, process: Process) -> bool:
        return inspection.variable(process.pid, ATTEMPT_KEY) == self._claim.key
