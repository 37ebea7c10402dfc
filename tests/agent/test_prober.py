"""The process that finds out when a service is ready."""

import os
import socket

from taskq_agent.account import Account
from taskq_agent.children import Child
from taskq_agent.local.readiness.prober import Errand
from taskq_agent.loop import Loop
from taskq_protocol.messages.attempts import LogExtent, Probed
from taskq_protocol.wire.codec import pack, unpack


def test_text_is_found_in_the_users_file_once_taskqs_copy_is_dropped(tmp_path):
    (output := tmp_path / "out").write_text("loading\nup and running\n")
    log = LogExtent(str(output), copy=LogExtent(str(tmp_path / "logs" / "1.1.log")))
    account = Account("me", os.geteuid(), os.getegid(), str(tmp_path / "logs"))
    loop, heard = Loop(), []
    prober = Child(
        loop, Errand.__module__, on_message=heard.append, on_exit=lambda: heard.append(b"")
    )
    with socket.create_server(("127.0.0.1", 0)) as service:
        prober.send(pack(Errand("a-1", account, service.getsockname()[1], "log:running", log)))
        while not heard:
            loop.turn()
    prober.kill()
    os.waitpid(prober.process.pid, 0)
    news = unpack(heard[0], Probed)
    assert news.endpoint, news.problem
