"""A local executor with real keepers, to which the test itself gives a broker's orders."""

import os
import time
from itertools import count

from taskq_agent.local.cgroups import Cgroups
from taskq_agent.local.executor import LocalExecutor
from taskq_agent.local.machine import describe_machine
from taskq_agent.loop import Loop
from taskq_agent.settings import Settings
from taskq_agent.state import load_identity
from taskq_protocol.host.config import load_config
from taskq_protocol.host.home import Home
from taskq_protocol.messages.attempts import Allocation, Ended, HandedBack, Launch
from tests.harness.accounts import ME
from tests.harness.daemons import write_config
from tests.harness.waiting import PATIENCE


class Bench:
    def __init__(self, sandbox):
        self.home = Home.at(sandbox.folder("node"))
        self._work, self._numbers = sandbox.work, count(1)
        # An agent finds orphans by their key, so two tests that run at once must share none.
        self._epoch = os.urandom(6).hex()
        self.start()
        sandbox.cleanups.callback(self.crash)

    def start(self):
        config, self.news, self._loop = load_config(self.home.config_file).agent, [], Loop()
        identity = load_identity(self.home.agent_state, "node1")
        cgroups = Cgroups(identity.state_id)
        self.settings = Settings(
            self.home,
            config,
            lambda it: describe_machine(self.home, it, cgroups.allowance, None, personal=True),
        )
        self.executor = LocalExecutor(self._loop, self.home, self.settings, identity, cgroups)
        self.executor.recover(self.news.append)
        self._loop.every(0.02, lambda: None)

    def crash(self):
        """Its keepers see what they would if the agent were killed."""
        for callback in list(self._loop._readers.values()):
            getattr(getattr(callback, "__self__", None), "dismiss", lambda: None)()

    def reload(self, **settings):
        write_config(self.home.config_file.parent, agent=settings)
        return self.settings.reload()

    def launch(self, text, number=None, **fields):
        number = number or next(self._numbers)
        launch = Launch(
            key=f"{self._epoch}-{number}",
            job=str(number),
            attempt=1,
            user=ME,
            command=("/bin/sh", "-c", text),
            umask=0o022,
            allocation=Allocation(cpus=1),
            **{"cwd": str(self._work), "environment": {"PATH": os.defpath}} | fields,
        )
        self.executor.start(launch)
        return launch.key

    def until(self, condition):
        __tracebackhide__ = True
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, self.news
            self._loop.turn()
        return value

    def told(self, kind, key):
        __tracebackhide__ = True
        return self.until(lambda: [n for n in self.news if isinstance(n, kind) and n.key == key])[0]

    def result(self, key):
        __tracebackhide__ = True
        return self.told(Ended | HandedBack, key)
