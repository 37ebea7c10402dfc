"""The agent's settings as they stand, and taking new ones while jobs run."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from taskq_agent.errands import Lane
from taskq_agent.loop import Callback
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.config import AgentConfig, Config, load_config
from taskq_protocol.host.config_changes import outcome, refuse_a_blank
from taskq_protocol.host.home import Home
from taskq_protocol.messages.administration import Reconfigured
from taskq_protocol.messages.nodes import NodeReport

log = logging.getLogger(__name__)

# The agent has moved itself between cgroups for the first, and jobs have files under the others.
FIXED = ("isolation", "log_dir", "upload_dir")

_ANSWER_SECONDS = 2.0


class Settings:
    """Read `config` and `machine` where they are used, or else follow them with `on_change`."""

    def __init__(
        self, home: Home, config: AgentConfig, describe: Callable[[AgentConfig], NodeReport]
    ) -> None:
        self.config, self.machine = config, describe(config)
        self._home, self._describe = home, describe
        self._followers: list[Callback] = []
        self._lane = Lane("it", _ANSWER_SECONDS)

    def on_change(self, follower: Callback) -> None:
        """It is called after each reload, even one that changed nothing, and must not raise."""
        self._followers.append(follower)

    def place_on_head(self, host: str) -> None:
        """A node without an address is taken to be on the leader's machine, and that can change."""
        address = self.machine.address or host
        if (address, True) != (self.machine.address, self.machine.beside_broker):
            self.machine = replace(self.machine, address=address, beside_broker=True)
            for follower in self._followers:
                follower()

    def reload(self) -> Reconfigured:
        """Raises ConfigError, and then nothing has changed."""
        try:
            read, config, machine = self._lane.call(self._read)
        except OSError as error:
            raise ConfigError(f"cannot read {self._home.config_file}: {error.strerror}") from None
        fixed = [f"agent.{key}" for key in FIXED]
        result = outcome(Config(agent=self.config), Config(agent=read), ["agent"], fixed)
        self.config, self.machine = config, machine
        for follower in self._followers:
            follower()
        changed = ", ".join(each.key for each in result.applied)
        log.info("reloaded its settings: %s", changed or "nothing has changed")
        for change in result.need_restart:
            log.warning("%s takes a restart", change.key)
        return result

    def _read(self) -> tuple[AgentConfig, AgentConfig, NodeReport]:
        """What the file says, and what is to be in force."""
        home = self._home
        whole = load_config(home.config_file)
        refuse_a_blank(Config(agent=self.config), whole, ["agent"])
        read = whole.agent
        home.log_folder(read.log_dir)  # what would keep the next agent from starting
        home.upload_folder(read.upload_dir)
        home.image_folder(read.image_dir)
        config = replace(read, **{key: getattr(self.config, key) for key in FIXED})
        # To find the address again would ask the name service, which may be down.
        address = self.machine.address if read.address == self.config.address else read.address
        return read, config, self._describe(replace(config, address=address))
