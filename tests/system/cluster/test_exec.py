"""`taskq exec`: what a command finds inside a job, what reaches it, and what ends it."""

import os
import resource
import signal
import termios
from subprocess import PIPE

import psutil
import pytest

from taskq import InvalidInput, Refused
from tests.harness import eventually, processes, until
from tests.harness.lab import Lab
from tests.harness.shell import Shell
from tests.harness.terminal import Terminal

SURVEY = """id; umask; pwd; nice; ulimit -n; env | sort
cat /proc/self/cgroup /proc/self/oom_score_adj
grep -E 'Cpus_allowed:|SigIgn|SigBlk' /proc/self/status; ls /proc/self/fd; echo end"""
STUBBORN = "trap '' HUP TERM; echo $$; exec sleep 999"


def run(job, command, **options):
    done = job.exec(command, capture_output=True, **options)
    return done.returncode, done.stdout, done.stderr


def start(shell, job, text, **options):
    """`taskq exec`, and the process whose pid the text prints."""
    client = shell.start("exec", job.id, "--", "sh", "-c", text, **options)
    return client, psutil.Process(int(client.stdout.readline()))


def test_command_finds_all_that_the_job_did(sandbox, gate, alice):
    def restrict():
        os.nice(3)
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, 321))

    lab = Lab(sandbox)
    node, shell = lab.join_node("gpu1", gpus=1), lab.shell_of(alice)
    words = ["--gpus=1", "--mem=200M", "sh", "-c", f"{SURVEY}\n{gate.wait}"]
    id = shell.submit(*words, umask=0o027, preexec_fn=restrict, env={"ODD": "a\nb \udcff"})
    laptop, _ = lab.log_in(alice.name)
    job = laptop.job(id)
    eventually(lambda: job.logs().endswith("end\n"))
    assert run(job, ["sh", "-c", SURVEY]) == (0, b"".join(job.stream_logs()), b"")

    client, program = start(Shell(sandbox, laptop._connection.route.home.state), job, STUBBORN)
    with node.gpus.used_by(program.pid, gpu=0):
        [process] = eventually(lambda: node.info().gpus[0].processes)
        assert (process.job, lab.client.job(id).info().warnings) == (id, [])
    lab.client.admin.revoke(f"user:{alice.name}")
    assert (b"the stream broke" in client.communicate()[1], client.returncode) == (True, 1)
    eventually(lambda: not processes.alive(program))


@pytest.mark.usefixtures("fresh_starts")
def test_bytes_statuses_and_signals_pass_through(cluster, node, gate, sandbox):
    job, data = cluster.submit(gate.command, env={"HISTFILE": "/dev/null"}), os.urandom(5_000_000)
    until(job, state="running")
    (sandbox.work / "plain").write_text("echo no interpreter")

    assert run(job, "tee /dev/stderr; exit 3", input=data) == (3, data, data)
    assert run(job, "head -c 2; sleep 999 &", input=data) == (0, data[:2], b"")
    assert run(job, "kill -9 $$")[0] == -signal.SIGKILL
    assert run(job, None, input="tty")[:2] == (1, b"not a tty\n")
    assert run(job, ["nothing"]) == (127, b"", b"taskq: cannot run nothing: it was not found\n")
    assert run(job, ["a | b"])[2].endswith(b"not found (for a shell command, use sh -c)\n")
    for own in ([job, "--rank", 0], ["--rank=0", job, "--"]):
        assert (
            cluster.taskq("exec", *own, "echo", "--rank", 1, "--", "-h").stdout
            == "--rank 1 -- -h\n"
        )
    assert run(job, ["./plain"])[0] == 126
    assert run(job, "chmod +x plain")[0] == 0
    assert run(job, ["./plain"]) == (0, b"no interpreter\n", b"")
    for command in ([], ["a\0"], ["x" * 200_000]):
        with pytest.raises(InvalidInput):
            run(job, command)
    with pytest.raises(Refused, match="runs on 1 node"):
        run(job, "true", rank=1)
    with pytest.raises(Refused, match="is not a shell"):
        job.attach()

    # Neither side reads what the other sends without end.
    with open("/dev/zero") as zeros:
        client, program = start(
            cluster.shell,
            job,
            "echo $$; exec yes",
            stdin=zeros,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    assert len(client.stdout.read(20 << 20)) == 20 << 20
    agent = psutil.Process(node.agent.process.pid)
    carriers = [psutil.Process(client.pid), *agent.children()]
    assert max(each.memory_info().rss for each in carriers) < 80 << 20
    client.send_signal(signal.SIGINT)
    eventually(lambda: not processes.alive(program))
    assert (client.communicate()[1], client.returncode) == (b"", 128 + signal.SIGINT)

    with Terminal(cluster.shell, job.id, command="exec") as terminal:
        terminal.type('echo "[$TASKQ_JOB_ID $TERM $(stty size)]"\n')
        terminal.expect(rf"\[{job} dumb 30 100\]")
        termios.tcsetwinsize(terminal.master, (50, 132))
        terminal.type('until [ "$(stty size)" != "30 100" ]; do sleep 0.05; done; stty size\n')
        terminal.expect("50 132")
        program = terminal.start("sleep 999")
        terminal.type("\x03")
        eventually(lambda: not processes.alive(program))
        terminal.type("exit 7\n")
        assert terminal.client.wait() == 7
        assert termios.tcgetattr(terminal.slave) == terminal.settings
    assert job.logs() == ""


def test_command_has_what_the_setup_left_whatever_the_job_does_to_its_own(cluster, node, gate):
    setup = f"echo began; {gate.wait}; mkdir moved; cd moved; export VENV='a\nb' PATH=/bin"
    # As setproctitle does, it overwrites its variables.
    retitled = "$0 = 'x' x 1e6; system 'ls -A $TMPDIR; echo ready'; sleep 999"
    job = cluster.submit(["perl", "-e", retitled], setup=setup, env={"BIG": "x" * 100_000})
    until(job, state="running")
    early = b"taskq: the job's --setup has not finished, so this runs without it\n"
    assert run(job, "echo $VENV") == (0, b"\n", early)

    gate.open()
    eventually(lambda: "ready" in job.logs())
    assert job.logs() == "began\nready\n"
    found = f"a\nb /bin 100000 {cluster.work}/moved\n".encode()
    assert run(job, 'echo "$VENV" $PATH ${#BIG} $(pwd -P)') == (0, found, b"")


def test_command_ends_with_its_job_and_has_no_part_in_how_that_ends(cluster, node, gate):
    saver = f"trap 'echo saving; {gate.wait}; exit 5' TERM; echo ready; sleep 999 & wait"
    job = cluster.submit(["sh", "-c", saver], grace="1h")
    eventually(job.logs)
    node.agent.restart()
    until(job, state="running")
    eventually(lambda: node.info().state == "up")
    daemon = psutil.Process(int(run(job, "trap '' HUP TERM; setsid sleep 999 & echo $!")[1]))
    client, watcher = start(cluster.shell, job, "echo $$; exec cat", stdin=PIPE)
    dropped, program = start(cluster.shell, job, "echo $$; exec sleep 999")
    dropped.kill()
    eventually(lambda: not processes.alive(program))

    job.cancel()
    eventually(lambda: "saving" in job.logs())
    client.stdin.write(b"still here\n")
    client.stdin.flush()
    assert (client.stdout.readline(), processes.alive(daemon)) == (b"still here\n", True)
    gate.open()
    assert job.wait(timeout=30).exit_code == 5
    assert not any(map(processes.alive, (daemon, watcher)))
    assert client.wait() == 128 + signal.SIGHUP
    assert f"job {job} has ended".encode() in client.stderr.read()
    with pytest.raises(Refused, match="has ended"):
        run(job, "true")
    assert cluster.submit(["true"]).wait().state == "succeeded"


def test_death_of_the_keeper_is_not_taken_for_the_end_of_the_job(cluster, node, gate):
    job = cluster.submit(gate.command)
    shell = gate.reached()
    until(job, state="running")
    client, _ = start(cluster.shell, job, "echo $$; exec sleep 999")
    processes.end(shell.parent())
    assert client.wait() == 128 + signal.SIGHUP
    assert b"has died, which ends the command but not the job" in client.stderr.read()
    eventually(lambda: "it runs on" in cluster.taskq("exec", job.id, "true", check=False).stderr)
    assert processes.alive(shell)
