"""A head whose name does not resolve, in a network namespace whose name server never answers."""

import subprocess
import sys

from msgspec.structs import replace

from taskq_protocol.host.home import Home
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire.keys import load_credentials, save_credentials
from tests.harness.lab import Lab
from tests.harness.machines import Network
from tests.harness.shell import Shell

GONE = "tcp://gone.invalid:7570"
DEAF_NAME_SERVER = """
import socket, sys
(server := socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 53))
print(flush=True)
sys.stdin.read()
"""


def test_name_that_is_never_resolved_holds_up_no_other_head(sandbox):
    machine = Network(sandbox).head
    settings = sandbox.root / "resolv.conf"
    settings.write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    machine.run("mount", "--bind", settings, "/etc/resolv.conf")
    command = [*machine.prefix, sys.executable, "-c", DEAF_NAME_SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        lab = Lab(sandbox, machine)
        node = lab.join_node("gpu1", machine=machine)
        node.agent.stop()
        laptop = Shell(sandbox, sandbox.folder("laptop"))
        laptop.machine = machine
        laptop.taskq("login", lab.client.admin.invite("root"))
        for path in (Home.at(node.home).node_key, Home.at(laptop.home).login_key):
            heads = Heads(1, 1.0, (GONE, lab.address))
            save_credentials(path, replace(load_credentials(path), address=GONE, heads=heads))

        node.agent.start()
        assert laptop.taskq("run", "echo", "found").stdout == "found\n"
