"""Heads on this machine's loopback, each with a home of its own, on one database."""

from contextlib import contextmanager

from taskq_protocol.messages.whereabouts import Heads as Word
from taskq_protocol.messages.whereabouts import ShowHeads
from tests.harness import eventually
from tests.harness.cluster import Node
from tests.harness.daemons import AGENT_SETTINGS, Daemon, write_config
from tests.harness.lab import Lab
from tests.harness.shell import Shell


class Heads(Lab):
    """It is the first head, which leads. `client` is an administrator's there."""

    def __init__(self, sandbox, database):
        self._database = database
        super().__init__(sandbox, ledger=database)
        self.first = Head(self, self.shell, self.address, self.broker)
        self.first.configure(database)

    def add_head(self):
        """Returns once it stands by, and the leader knows."""
        shell = Shell(self.sandbox, self.sandbox.folder("second-head"))
        (shell.home / "managed").touch()
        address = self.address.replace(":7570", ":7571")
        broker = Daemon(shell, "broker", ready=lambda: address in word(self.client).addresses)
        head = Head(self, shell, address, broker)
        head.configure(self._database)
        broker.start()
        return head


class Head:
    def __init__(self, heads, shell, address, broker):
        self._heads, self.shell, self.address, self.broker = heads, shell, address, broker
        self.home, self.client = shell.home, heads.client_at(shell.home)

    def configure(self, database):
        broker = {"listen": self.address, "ledger": database}
        write_config(self.home, broker=broker, agent=AGENT_SETTINGS)

    def add_agent(self, name):
        """Returns once it has a key."""
        node = Node(self._heads, name, self.shell, None)
        self._heads.nodes.append(node)
        node.agent.start()
        eventually((self.home / "knows-heads").exists, describe=lambda: node.agent.log)
        return node

    @contextmanager
    def frozen(self):
        self.broker.process.suspend()
        try:
            yield
        finally:
            self.broker.process.resume()


def word(client):
    return client._connection.call(ShowHeads(), Word)
