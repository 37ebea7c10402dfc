"""salloc, and srun from outside a job."""

import os
import signal
from contextlib import contextmanager
from subprocess import PIPE
from threading import Thread

import psutil

from tests.harness import eventually, until
from tests.harness.processes import alive
from tests.harness.terminal import Terminal


def latest(cluster):
    return cluster.client.job("last")


@contextmanager
def broker_away(cluster):
    cluster.broker.kill()
    try:
        yield
    finally:
        cluster.broker.start()
        eventually(lambda: all(node.info().state == "up" for node in cluster.nodes))


def test_a_shell_runs_on_a_node_with_the_callers_terminal(cluster, work):
    arguments = ("srun", "--gpus=1", "--pty", "bash", "--norc")
    with Terminal(cluster.shell, *arguments, command="--slurm") as terminal:
        terminal.type("stty size; echo gpu=$CUDA_VISIBLE_DEVICES\n")
        terminal.expect(r"30 100\s+gpu=0")
        program = terminal.start("sleep 1000")
        eventually(lambda: program.name() == "sleep")
        with broker_away(cluster):
            terminal.type("\x03")
        eventually(lambda: not alive(program))
        terminal.type("exit 4\n")
        terminal.expect("Exited with exit code 4")
        assert terminal.client.wait() == 4
    assert latest(cluster).info().exit_code == 4


def test_a_killed_srun_leaves_no_task_and_no_job(cluster, gate, work):
    with cluster.shell.start("--slurm", "srun", "-N2", "sh", "-c", gate.wait) as srun:
        gate.reached(2)
        tasks = [psutil.Process(pid) for pid in gate.arrivals]
        srun.kill()
    assert latest(cluster).wait().state != "succeeded"
    assert not any(map(alive, tasks))


def test_lines_and_signals_pass_once_each_across_a_restart_of_the_broker(cluster, work):
    lines = b"".join(b"%099d\n" % number for number in range(150_000))
    task = (
        "trap 'echo signalled >&2; exit 7' USR1; (trap '' USR1; cat); while sleep 0.1; do :; done"
    )

    def feed():
        with srun.stdin:
            srun.stdin.write(lines)

    with cluster.shell.start("--slurm", "srun", "sh", "-c", task, stdin=PIPE) as srun:
        Thread(target=feed, daemon=True).start()
        heard = srun.stdout.read(1_000_000)
        with broker_away(cluster):
            srun.send_signal(signal.SIGUSR1)
        is_whole = heard + srun.stdout.read() == lines
        assert (is_whole, srun.stderr.read().count(b"signalled"), srun.wait()) == (True, 1, 7)
    assert latest(cluster).info().exit_code == 7


def test_a_step_that_ends_while_the_broker_is_away_keeps_its_last_words(cluster, gate, work):
    task = f"{gate.wait}; echo done; exit 5"
    with cluster.shell.start("--slurm", "srun", "sh", "-c", task) as srun:
        task = gate.reached()
        (tether,) = (it for it in psutil.Process(srun.pid).children() if "tether" in it.name())
        tether.suspend()  # so that it comes back to a job that has ended
        try:
            with broker_away(cluster):
                gate.open()
                eventually(lambda: not alive(task))
            assert latest(cluster).wait().exit_code == 5
        finally:
            tether.resume()
        assert (srun.stdout.read(), srun.wait()) == (b"done\n", 5)
    eventually(lambda: not alive(tether))


def test_a_killed_srun_ends_its_step_with_or_without_the_broker(cluster, gate, sbatch):
    job = sbatch("", "sleep 1000")
    until(job, state="running")
    words = ("--slurm", "srun", f"--jobid={job.id}", "--overlap", "sh", "-c", gate.wait)
    with cluster.shell.start(*words) as first, cluster.shell.start(*words) as second:
        gate.reached(2)
        tasks = [psutil.Process(pid) for pid in gate.arrivals]
        first.kill()
        eventually(lambda: sum(map(alive, tasks)) == 1)
        with broker_away(cluster):
            second.kill()
    eventually(lambda: not any(map(alive, tasks)))
    assert job.info().state == "running"


def test_an_allocation_outlasts_the_broker_and_ends_with_its_command(cluster, gate, work):
    command = f"{gate.wait}; srun printenv SLURM_NODEID | sort; exit 3"
    with cluster.shell.start("--slurm", "salloc", "-N2", "sh", "-c", command) as salloc:
        gate.reached()
        with broker_away(cluster):
            pass
        gate.open()
        assert (salloc.stdout.read(), salloc.wait()) == (b"0\n1\n", 3)
    assert latest(cluster).info().exit_code == 3


def test_a_killed_salloc_gives_up_its_job(cluster, gate, work):
    with cluster.shell.start("--slurm", "salloc", "sh", "-c", gate.wait) as salloc:
        command = gate.reached()
        salloc.kill()
        until(latest(cluster), state="cancelled")
        os.kill(command.pid, signal.SIGKILL)


def test_only_its_owner_starts_steps_in_a_job_and_they_run_as_that_user(cluster, gate, work, alice):
    hers = cluster.shell_of(alice)
    hers.cwd = work
    sbatch = ("--slurm", "sbatch", "--parsable", "-N2", "--wrap", f"srun id -un; {gate.wait}")
    id = hers.taskq(*sbatch).stdout.strip()
    gate.reached()
    assert (work / f"slurm-{id}.out").read_text().split() == [alice.name] * 2
    srun = ("--slurm", "srun", f"--jobid={id}", "-n1", "id", "-un")
    assert hers.taskq(*srun).stdout.split() == [alice.name]
    refused = cluster.taskq(*srun, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
