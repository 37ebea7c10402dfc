"""The proof process. It takes each filter in turn, and asks the driver what a job would see."""

import ctypes
import os
import signal
import socket
import struct
from collections.abc import Callable
from pathlib import Path

from taskq_agent.gpus.inventory import from_zero
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.local.devices import device_filter
from taskq_agent.local.devices.cases import Case, Outcome, Verdict, impossible, refuted
from taskq_agent.local.devices.sight import Sight, look
from taskq_agent.local.forks import fork
from taskq_protocol.host.spawning import end_with_parent, set_process_name
from taskq_protocol.values.job_variables import DEVICE_ORDER, VISIBLE_DEVICES
from taskq_protocol.values.units import counted
from taskq_protocol.wire.codec import pack, unpack

_CAPABILITIES_VERSION, _CAP_SYS_ADMIN = 0x20080522, 21


def main(arguments: list[str]) -> None:
    set_process_name("taskq-proof")
    end_with_parent(signal.SIGKILL)
    [cgroup] = arguments
    agent = socket.socket(fileno=0)
    os.environ[DEVICE_ORDER] = "PCI_BUS_ID"
    # As a client of MPS it would have a server started for root, in place of a user's.
    os.environ["CUDA_MPS_PIPE_DIRECTORY"] = "/proc/no-mps"
    while message := agent.recv(MESSAGE_BYTES):
        case = unpack(message, Case)
        try:
            Path(cgroup, "cgroup.procs").write_text("0")
            device_filter.restrict(cgroup, case.files)
        except OSError as error:
            why = f"the kernel takes no device filter: {error.strerror}"
            agent.send(pack(impossible(why, "run the agent on the host, with Linux 4.15 or newer")))
        else:
            agent.send(pack(_try(case)))


def _try(case: Case) -> Verdict:
    by_uuid = _start_looking(",".join(case.uuids))
    by_number = None if case.parent else _start_looking(from_zero(len(case.uuids)))
    named, numbered = by_uuid(), by_number and by_number()
    miscounted = numbered and _discrepancy(case, numbered)
    if why := _discrepancy(case, named) or (case.comes_first and miscounted):
        return refuted(f"with only {case.label} open, {why}")
    renumbers = not numbered or (numbered.cuda is not None and not miscounted)
    return Verdict(Outcome.PROVED, renumbers=renumbers)


def _discrepancy(case: Case, sight: Sight) -> str | None:
    if sight.error:
        return sight.error
    if sorted(sight.nvml) != sorted(case.uuids):
        return f"NVML sees {_instead(sight.nvml, case)}"
    meant = [case.parent] if case.parent and not sight.tells_instances else case.uuids
    if sight.cuda not in (None, [each.partition("-")[2] for each in meant]):
        return f"CUDA sees {_instead(sight.cuda or [], case)}"
    return None


def _instead(seen: list[str], case: Case) -> str:
    if len(seen) == len(case.uuids):
        return f"{' and '.join(seen)} instead"
    return counted(len(seen), "GPU")


def _start_looking(devices: str) -> Callable[[], Sight]:
    """In a fork, since the libraries read the variable and open the GPUs only once."""
    answer, theirs = os.pipe()

    def tell_the_sight() -> None:
        _give_up_administration()
        end_with_parent(signal.SIGKILL)
        os.environ[VISIBLE_DEVICES] = devices
        os.write(theirs, pack(look()))

    pid = fork(tell_the_sight)
    os.close(theirs)

    def result() -> Sight:
        with open(answer, "rb") as pipe:
            packed = pipe.read()
        os.waitpid(pid, 0)
        return unpack(packed, Sight) if packed else Sight(error="the driver crashes")

    return result


def _give_up_administration() -> None:
    """With CAP_SYS_ADMIN, a process has every MIG instance of a GPU without opening its files."""
    libc, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
    libc.capget(header, sets)
    sets[0] &= ~(1 << _CAP_SYS_ADMIN)  # the effective set
    libc.capset(header, sets)
