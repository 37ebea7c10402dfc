"""SIGHUP is both the word to reload and what a closed terminal sends."""

import os
import signal
import subprocess
import sys

import pytest

DAEMON = """
import fcntl, select, signal, sys, termios
from taskq_protocol.host.daemons import ReloadSignal

fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[1]))
signals = ReloadSignal()
print("ready", flush=True)
while not signals.received:
    select.select([signals.descriptor], [], [])
    if signals.take_reload():
        print("reload", flush=True)
print("stop")
"""


@pytest.mark.parametrize(("inherited", "at_hangup"), [("SIG_DFL", "stop"), ("SIG_IGN", "reload")])
def test_a_daemon_in_a_terminal_reloads_and_ends_with_that_unless_under_nohup(inherited, at_hangup):
    emulator, terminal = os.openpty()
    command = [sys.executable, "-c", DAEMON, inherited]
    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as daemon:
        os.close(terminal)
        try:
            assert daemon.stdout.readline() == "ready\n"
            daemon.send_signal(signal.SIGHUP)
            assert daemon.stdout.readline() == "reload\n"
            os.close(emulator)
            assert daemon.stdout.readline().strip() == at_hangup
        finally:
            daemon.kill()
