"""The agent's side of its keepers. An idle one takes the same user's next attempt."""

import time
from collections.abc import Callable
from contextlib import suppress

from taskq_agent.account import Account
from taskq_agent.children import Child, least_environment
from taskq_agent.local.cgroups import Cgroups
from taskq_agent.local.cgroups.lodging import Lodging
from taskq_agent.local.channels import Channels
from taskq_agent.local.keeping.agent_link import CHANNEL_VARIABLE
from taskq_agent.loop import Loop

_IDLE_SECONDS = 5.0
# A keeper has the groups that its user had when it started.
_OLDEST_SECONDS = 300.0
_EXIT_SECONDS = 2.0


class Keeper:
    def __init__(self, loop: Loop, account: Account, lodging: Lodging, channel: str) -> None:
        self.account, self.lodging, self.channel = account, lodging, channel
        self.cgroup = str(lodging.unified) if lodging.unified else None
        self.born = self.idle_since = time.monotonic()
        self.on_entry: Callable[[bytes], None] = lambda line: None
        self.child = Child(
            loop,
            "taskq_agent.local.keeper",
            ["\n".join(lodging.entrances), *account.arguments],
            on_message=lambda line: self.on_entry(line),
            on_exit=lambda: None,
            environment=least_environment() | {CHANNEL_VARIABLE: channel},
            gid=account.gid,
        )


class Keepers:
    def __init__(self, loop: Loop, cgroups: Cgroups, channels: Channels) -> None:
        self._loop, self._cgroups, self._channels = loop, cgroups, channels
        self._idle: list[Keeper] = []
        self._busy: set[Keeper] = set()

    @property
    def cgroups(self) -> set[str | None]:
        return {keeper.lodging.name for keeper in (*self._idle, *self._busy)}

    def take(self, account: Account, *, new: bool = False) -> Keeper:
        for keeper in () if new else reversed(self._idle):
            if keeper.account == account and keeper.child.connected:
                self._idle.remove(keeper)
                break
        else:
            keeper = Keeper(self._loop, account, self._cgroups.lodge(), self._channels.new_name())
        self._busy.add(keeper)
        return keeper

    def give_back(self, keeper: Keeper, *, reusable: bool) -> None:
        self._busy.remove(keeper)
        keeper.on_entry = lambda line: None
        keeper.idle_since = time.monotonic()
        if reusable and keeper.idle_since - keeper.born < _OLDEST_SECONDS:
            self._idle.append(keeper)
        else:
            keeper.child.dismiss()

    def close(self) -> None:
        """Waits for the idle ones to go, so that their cgroups can be removed."""
        leaving = [keeper.child.process for keeper in self._idle]
        self.dismiss_idle(after=0)
        deadline = time.monotonic() + _EXIT_SECONDS
        with suppress(OSError):
            while any(each.alive for each in leaving) and time.monotonic() < deadline:
                time.sleep(0.005)

    def dismiss_idle(self, after: float = _IDLE_SECONDS) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since >= after:
            self._idle.pop(0).child.dismiss()
