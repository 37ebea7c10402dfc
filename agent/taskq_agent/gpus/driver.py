"""How the probe process starts. With no driver, it answers without the imports that read one."""

import ctypes
import signal
import socket

from taskq_protocol.host.spawning import end_with_parent, importing, set_process_name

ABSENT = b"absent"  # in the place of a Sample

_LIBRARY = "libnvidia-ml.so.1"  # as pynvml names it


def main(arguments: list[str]) -> None:
    set_process_name("taskq-probe")
    end_with_parent(signal.SIGKILL)
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        agent = socket.socket(fileno=0)
        if agent.recv(16):
            agent.send(ABSENT)
        return
    with importing():
        from taskq_agent.gpus import nvml
    nvml.main(arguments)
