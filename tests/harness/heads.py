"""Brokers that share a database, each with a home of its own, and nodes that join them."""

from contextlib import contextmanager, suppress

import tomlkit

import taskq
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.home import Home
from taskq_protocol.wire.joining import join
from tests.harness.cluster import Node
from tests.harness.daemons import AGENT_SETTINGS, Daemon, write_config
from tests.harness.lab import _own_loopback_address
from tests.harness.shell import Shell
from tests.harness.waiting import eventually


class Head:
    def __init__(self, sandbox, name, url, address, machine):
        self.name, self.address, self.machine, self._url = name, address, machine, url
        self.home = sandbox.folder(name)
        (self.home / "managed").touch()
        self.shell = Shell(sandbox, self.home)
        self.shell.machine = machine
        self.client = sandbox.cleanups.enter_context(taskq.Client(self.home))
        self.broker = Daemon(self.shell, "broker", ready=lambda: self.role)
        self._started_at = 0  # in its log

    @property
    def role(self):
        """By its own log: `leader`, `standby`, or None if it is neither or has ended."""
        role = None
        for line in self.broker.log[self._started_at :].splitlines() if self.broker.running else ():
            if " leads, in term " in line and "broker: head " in line:
                role = "leader"
            elif "broker: standing by" in line:
                role = "standby"
            elif "stepping down" in line or "waiting for the database" in line:
                role = None
        return role

    def configure(self, **settings):
        write_config(self.home, broker={"listen": self.address, "ledger": self._url} | settings)

    def start(self, *, wait=True):
        with suppress(FileNotFoundError):
            self._started_at = len(self.broker.log)
        self.broker.start(wait=wait)

    def until(self, role):
        __tracebackhide__ = True
        eventually(lambda: self.role == role, describe=lambda: self.broker.log)

    def until_it_says(self, words, times=1):
        __tracebackhide__ = True
        eventually(lambda: self.broker.log.count(words) >= times, describe=lambda: self.broker.log)

    @contextmanager
    def frozen(self):
        self.broker.process.suspend()
        try:
            yield
        finally:
            self.broker.process.resume()


class Heads(list):
    """With a Network each head and node is a machine, and otherwise they use loopback."""

    def __init__(self, sandbox, url, network=None):
        self.sandbox, self.url, self.network = sandbox, url, network
        self.nodes = []

    def add(self, *, start=True, **settings):
        """The first leads. `settings` go in [broker]."""
        name = f"head{len(self) + 1}"
        machine = self.network and self.network.add_machine(name)
        where = (
            f"{machine.address}:7570"
            if machine
            else f"{_own_loopback_address()}:{7571 + len(self)}"
        )
        self.append(head := Head(self.sandbox, name, self.url, f"tcp://{where}", machine))
        head.configure(**settings)
        if start:
            head.start()
            self.until_known(head)
        return head

    def until_known(self, head):
        """To the leader, and to each node."""
        if head.role == "standby":
            eventually(lambda: self.roles().get(head.address) == "standby")
        keys = [Home.at(node.home).node_key for node in self.nodes if node.agent.running]
        eventually(lambda: all(head.address in key.read_text() for key in keys if key.exists()))

    def leader(self, *, besides=None):
        return eventually(
            lambda: next((it for it in self if it is not besides and it.role == "leader"), None),
            describe=lambda: "\n".join(head.broker.log for head in self),
        )

    @property
    def client(self):
        return self.leader().client

    def roles(self):
        """By address, as the leader has them."""
        with suppress(TaskqError):
            return {head.address: head.role for head in self.client.heads()}
        return {}

    def add_agent(self, head):
        """The head's own, under its name. Returns once it has a key."""
        head.configure()
        with (head.home / "config.toml").open("a") as file:
            file.write(tomlkit.dumps({"agent": AGENT_SETTINGS}))
        self.nodes.append(node := Node(self, head.name, head.shell, None))
        node.agent.start()
        self.sandbox.cleanups.callback(lambda: node.agent.running and node.agent.stop())
        eventually(lambda: Home.at(head.home).knows_heads, describe=lambda: node.agent.log)
        return node

    def client_at(self, home, **options):
        return self.sandbox.cleanups.enter_context(taskq.Client(home, **options))

    def log_in(self, user):
        """The home of a remote user, on loopback."""
        home = self.sandbox.folder(f"laptop-of-{user}")
        join(self.client.admin.invite(user), "user", Home.at(home).login_key)
        return home

    def join_node(self, name, **settings):
        shell = Shell(self.sandbox, self.sandbox.folder(name))
        write_config(shell.home, agent=AGENT_SETTINGS | settings)
        shell.machine = self.network and self.network.add_machine(name)
        self.nodes.append(node := Node(self, name, shell, None))
        node.agent.start("--join", self.client.admin.invite())
        self.sandbox.cleanups.callback(lambda: node.agent.running and node.agent.stop())
        return node
