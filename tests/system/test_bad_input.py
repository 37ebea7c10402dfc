"""Mistakes get a short, clear error, and queue nothing."""

import pytest

from taskq_protocol.messages.requests import Ping
from taskq_protocol.wire import codec, sockets
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.frames import Call, Reply
from tests.harness import until
from tests.harness.daemons import write_config


def refusal(shell, *arguments):
    """The error of a command that must fail."""
    result = shell.taskq(*arguments, check=False)
    assert result.returncode in (1, 2)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert len(result.stderr.splitlines()) <= 2
    return result.stderr


def test_unknown_dependency(cluster, node):
    array = cluster.submit("true", array="1-2", hold=True)
    for id, words in [("999", "999"), (f"{array.id}_3", "no task 3")]:
        assert words in refusal(cluster.shell, "submit", "--after", f"{array.id},{id}", "true")
    assert len(cluster.client.jobs(all=True)) == 2


def test_impossible_request_names_the_largest_possible(cluster):
    cluster.add_node("gpu1", gpus=8, cpus=16, mem="4G")
    for options, words in [
        (["--gpus", 9], ["9 GPUs", "gpu1", "8", "--wait-for-node"]),
        (["--gpus", 8, "-e", 0], ["8 GPUs", "7"]),
        (["--cpus", 17], ["17 CPUs", "16"]),
        (["--mem", "5G"], ["5G", "4G"]),
        (["--on", "gpu2"], ["gpu2"]),
    ]:
        error = refusal(cluster.shell, "submit", *options, "true")
        assert [word for word in words if word not in error] == [], error
    assert cluster.client.jobs(all=True) == []


def test_bad_option_value_is_quoted(cluster, node):
    for option, value in [("--mem", "10"), ("--mem", "lots"), ("--time", "90"), ("--array", "9-1")]:
        assert value in refusal(cluster.shell, "submit", option, value, "true")
    assert "{id}" in refusal(cluster.shell, "submit", "--array", "1-2", "-o", "one.log", "true")
    assert cluster.client.jobs(all=True) == []


@pytest.mark.parametrize("line", [";2", "echo a\0b"])
def test_bad_line_in_a_task_file_is_named_by_number(cluster, node, line):
    (cluster.work / "tasks.txt").write_text(f"# tasks\necho fine;0\n\n{line}\necho fine;0\n")
    error = refusal(cluster.shell, "submit", "--file", "tasks.txt")
    assert "line 4" in error or "tasks.txt:4" in error
    assert cluster.client.jobs(all=True) == []


def test_one_impossible_task_refuses_the_whole_file(cluster, node):
    (cluster.work / "tasks.txt").write_text("echo fine;0\necho greedy;9\n")
    assert "9 GPUs" in refusal(cluster.shell, "submit", "--file", "tasks.txt")
    assert cluster.client.jobs(all=True) == []


@pytest.mark.parametrize("command", [["submit", "true"], ["broker"], ["agent"]], ids=" ".join)
def test_bad_config_key_suggests_the_nearest(personal, command):
    write_config(personal.home, agent={"kill_grase": "1s"})
    error = refusal(personal.shell, *command)
    assert "kill_grase" in error
    assert "kill_grace" in error
    personal.configure()
    assert personal.client.jobs(all=True) == []


def test_job_that_cannot_launch_says_which_thing_is_missing(cluster):
    node = cluster.add_node(gpus=1)
    (cluster.work / "gone").mkdir()
    (cluster.work / "notes.txt").write_text("no program\n")
    jobs = {
        "no-such-program": cluster.submit(["no-such-program"], gpus=1, hold=True),
        "notes.txt": cluster.submit(["./notes.txt"], gpus=1, hold=True),
        str(cluster.work / "gone"): cluster.submit(["true"], cwd="gone", gpus=1, hold=True),
    }
    (cluster.work / "gone").rmdir()
    cluster.client.release([job.id for job in jobs.values()])
    for culprit, job in jobs.items():
        info = job.wait()
        assert (info.state, info.reason) == ("failed", "launch")
        assert culprit in info.message
    node.until_gpus("free")


def test_broker_serves_on_after_messages_that_are_not_requests(cluster, node):
    with Dealer(sockets.ipc_address(cluster.home / "broker.sock")) as dealer:
        for frames in ([b""], [b"hello"], [b"two", b"parts"], [b"\x92\x01\x80"]):
            dealer.socket.send_multipart(frames)
        dealer.socket.send(codec.encode(Call("ping", Ping())))
        reply = codec.Decoder(Reply).decode(dealer.socket.recv())
    assert (reply.id, reply.refusal) == ("ping", None)
    assert cluster.submit("true").wait().state == "succeeded"


@pytest.mark.parametrize("option", ["command", "cwd", "output"])
def test_launch_failure_is_reported_however_long_its_cause(cluster, node, option):
    huge = "/" + "é" * 60_000
    job = cluster.submit(**{"command": ["true"], option: [huge] if option == "command" else huge})
    info = until(job, state="failed")
    assert info.reason == "launch"
    assert info.message.endswith("File name too long")


@pytest.mark.parametrize("path", ["-", "/dev/stdout", "/dev/tty", "/dev/fd/63"])
def test_output_to_a_stream_of_the_submitters_is_refused(cluster, node, path):
    assert "taskq run" in refusal(cluster.shell, "submit", "-o", path, "true")
    assert cluster.client.jobs() == []
