"""Who gets a signal, and when, on real processes but with no cluster."""

import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from taskq_agent.local.keeping import setup
from taskq_agent.local.signals.forewarning import Forewarning
from taskq_agent.local.signals.stopping import Stopping
from taskq_agent.processes import read_status
from taskq_agent.relays.backends.remote.recipients import FUNCTIONS
from tests.harness import eventually, processes
from tests.system.checkpoints.files import HANDLE, python

# It prints its pid when it is ready, and handles the signals in its arguments.
RANK = """import os, signal, sys
for number in sys.argv[1:]: signal.signal(int(number), lambda *_: None)
print(os.getpid(), flush=True)
while True: signal.pause()"""
# As accelerate does, it reads its child's errors, and does not simply wait.
PARENT = """import signal, subprocess, sys
for number in (10, 15): signal.signal(number, lambda *_: None)
subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE).stderr.read()"""
RUN = f"{sys.executable} -IS"
LIGHTNING = "env LOCAL_RANK=1 PYTORCH_NVML_BASED_CUDA_CHECK=1"


@pytest.fixture
def start(sandbox):
    """Returns the process, the one whose pid it printed, and a scan of them all."""
    for name, text in {"rank": RANK, "parent": PARENT, "accelerate": PARENT}.items():
        (sandbox.work / name).write_text(text)

    def start(text):
        child = subprocess.Popen(shlex.split(text), stdout=subprocess.PIPE)
        sandbox.cleanups.callback(child.stdout.close)
        top, inner = psutil.Process(child.pid), psutil.Process(int(child.stdout.readline()))
        pids = [each.pid for each in (top, *top.children(recursive=True))]
        return child, inner, lambda: [it for it in map(read_status, pids) if it and not it.dead]

    return start


def later():
    return time.monotonic() + 1000


@pytest.mark.parametrize(
    ("text", "number", "chosen"),
    [
        (f"{RUN} parent - {RUN} rank 15", 15, "outer"),
        (f"{RUN} ./accelerate launch {RUN} rank 15", 15, "inner"),
        (f"{RUN} ./accelerate launch {RUN} rank", 15, ""),
        (f"{RUN} parent - env TORCHELASTIC_RUN_ID=1 {RUN} rank 15", 15, "inner"),
        (f"{RUN} parent - env TORCHELASTIC_RUN_ID=1 {RUN} rank", 15, ""),
        (f"{RUN} parent - env LOCAL_RANK=1 {RUN} rank 15", 15, "outer inner"),
        (f"{RUN} parent - {LIGHTNING} {RUN} rank 15", 15, "outer"),
        (f"{RUN} parent - {LIGHTNING} {RUN} rank 10", 10, "outer inner"),
        (f"timeout 1h {RUN} rank", 15, ""),
        (f"xargs -P2 -a /dev/null {RUN} rank", 10, ""),
    ],
    ids=lambda value: str(value).replace(RUN, "python"),
)
def test_keeper_and_relay_choose_alike(start, monkeypatch, text, number, chosen):
    outer, inner, scan = start(text)
    expected = [{"outer": outer, "inner": inner}[name].pid for name in chosen.split()]
    script = f"taskq_number={number}\n{FUNCTIONS}\ntaskq_recipients {outer.pid}"
    listed = subprocess.run(["sh", "-c", script], capture_output=True, check=False).stdout
    assert list(map(int, listed.split())) == expected

    sent = []
    monkeypatch.setattr("taskq_agent.processes.Process.signal", lambda *call: sent.append(call))
    Forewarning(f"{signal.Signals(number).name[3:]}@60", scan).advance(time.monotonic())
    assert [process.pid for process, each in sent if each == number] == expected


def test_warning_spares_the_setup_of_a_command_that_traps_it(start):
    claim = {"command": ["sh", "-c", "trap : USR1"], "execution": {"setup": "echo $$; sleep 999"}}
    setup.put_first(claim)
    _, _, scan = start(shlex.join(claim["command"]))
    warning = Forewarning("USR1@60", scan)
    warning.advance(time.monotonic())
    assert not warning.was_given(1000)


@pytest.mark.parametrize(
    "waiting",
    [
        python(f"{HANDLE}\nsubprocess.run(['sh', '-c', 'echo $$; exec sleep 999'])"),
        "perl -e '$SIG{TERM} = sub { kill 15, $p }; $p = fork or exec @ARGV; 1 while wait > 0' "
        + shlex.join(["bash", "-c", "trap : TERM; sh -c 'echo $$; exec sleep 999'; :"]),
    ],
    ids=["driver", "wrapper"],
)
def test_command_that_a_program_waits_for_gets_a_little_time(start, monkeypatch, waiting):
    errand = "taskq_agent.local.signals.stopping._ERRAND_SECONDS"
    monkeypatch.setattr("taskq_agent.local.signals.stopping._LOOK_SECONDS", 0.0)
    monkeypatch.setattr(errand, 500.0)
    parent, command, scan = start(waiting)
    stopping = Stopping(scan)
    for _ in range(5):
        eventually(lambda: psutil.Process(parent.pid).status() == psutil.STATUS_SLEEPING)
        stopping.advance(later())
    eventually(lambda: command.status() == psutil.STATUS_SLEEPING)
    monkeypatch.setattr(errand, 0.0)
    eventually(lambda: stopping.advance(later()) and parent.poll() == 0)


@pytest.mark.parametrize("afterwards", ["SIG_DFL", "getsignal(15)"])
def test_wrapper_gets_nothing_however_long_the_save_takes(start, monkeypatch, afterwards):
    monkeypatch.setattr("taskq_agent.local.signals.stopping._LOOK_SECONDS", 0.0)
    saving = f"signal.signal(15, signal.{afterwards}), os.write(1, b'saving')"
    text = f"signal.signal(15, lambda *_: ({saving}))\nprint(os.getpid(), flush=True)"
    command = shlex.split(python(f"{text}\ntime.sleep(1000)"))
    wrapper, trainer, scan = start(python(f"{HANDLE}\nsubprocess.run({command})"))
    eventually(lambda: "do_wait" in Path(f"/proc/{wrapper.pid}/wchan").read_text())
    stopping = Stopping(scan)
    stopping.advance(later())
    assert wrapper.stdout.read(6) == b"saving"
    eventually(lambda: psutil.Process(wrapper.pid).status() == psutil.STATUS_STOPPED)
    stopping.advance(later())
    assert psutil.Process(wrapper.pid).status() == psutil.STATUS_STOPPED
    trainer.kill()
    eventually(lambda: stopping.advance(later()) and wrapper.poll() == 0)


def test_children_of_an_idle_program_get_it_when_half_the_grace_is_over(start):
    text = f"""{HANDLE}
done, doing = os.pipe()
if not os.fork():
    signal.signal(15, lambda *_: os._exit(0))
    print(os.getpid(), flush=True)
    time.sleep(1000)
os.close(doing)
os.read(done, 1)"""
    parent, _, scan = start(python(text))
    stopping = Stopping(scan)
    stopping.advance(later())
    assert parent.poll() is None
    eventually(lambda: stopping.advance(time.monotonic() + 0.5) and parent.poll() == 0)


def test_idle_worker_that_has_its_programs_handler_is_killed(start, monkeypatch):
    monkeypatch.setattr("taskq_agent.local.signals.stopping._IDLE_SECONDS", 0.2)
    text = """signal.signal(15, lambda *_: pid and os._exit(0))
pid = os.fork()
pid and print(pid, flush=True)
time.sleep(1000)"""
    _, worker, scan = start(python(text))
    stopping = Stopping(scan)
    eventually(lambda: stopping.advance(later()) and not processes.alive(worker))


def test_shell_has_its_trap_run_before_the_grace_ends(start):
    deaf = python(f"{HANDLE}\nprint(os.getpid(), flush=True)\ntime.sleep(1000)")
    text = f"trap 'kill -KILL $!; exit 3' TERM; {deaf} & wait"
    shell, _, scan = start(shlex.join(["bash", "-c", text]))
    stopping = Stopping(scan)
    stopping.advance(later())
    eventually(lambda: psutil.Process(shell.pid).status() == psutil.STATUS_STOPPED)
    eventually(lambda: stopping.advance(time.monotonic()) and shell.poll() == 3)
