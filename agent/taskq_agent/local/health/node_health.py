"""Why this node takes no jobs, if it does not."""

import json
import logging

from taskq_agent.local.health.faults import Faults
from taskq_agent.local.health.site_check import SiteCheck
from taskq_agent.loop import Callback, Loop
from taskq_agent.settings import Settings
from taskq_protocol.host.home import Home

log = logging.getLogger(__name__)


class NodeHealth:
    def __init__(
        self,
        loop: Loop,
        home: Home,
        settings: Settings,
        state_devices: tuple[int, ...],
        changed: Callback,
    ) -> None:
        logs, only_user = home.log_folder(settings.config.log_dir), settings.machine.only_user
        arguments = [str(home.spool), str(logs), only_user or "", json.dumps(state_devices)]
        self.faults = Faults(loop, arguments, self._on_change)
        self._site = SiteCheck(loop, settings, self._on_change)
        self._changed = changed
        self._going_down: str | None = None
        self.problem = self._site.problem

    def shut_down(self) -> None:
        self._going_down = "it is shutting down"
        self._on_change()

    def _on_change(self) -> None:
        problem = self._going_down or self.faults.problem or self._site.problem
        if problem == self.problem:
            return
        if problem:
            log.error("taking no jobs: %s", problem)
        else:
            log.info("taking jobs: the node's checks pass")
        self.problem = problem
        self._changed()
