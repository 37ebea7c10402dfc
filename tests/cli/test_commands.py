"""The commands around a job, on a real personal server."""

import json
import os
import pty
import re
import signal
from contextlib import suppress

from taskq_cli.commands import COMMANDS


def on_a_terminal(personal, *arguments, env=None):
    """All that a command writes to a terminal."""
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm"} | (env or {})
    process = personal.shell.start(*arguments, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    written = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            written += piece
    process.wait()
    return written.decode()


def completions(personal, line):
    cursor = str(line.count(" "))
    env = {"_TASKQ_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": cursor}
    return personal.taskq(env=env).stdout.split()


def test_help_lists_every_command_within_80_columns(personal):
    overview, options = (personal.taskq(*words, "-h").stdout for words in ((), ("submit",)))
    assert all(f"\n  {name} " in overview for name in COMMANDS)
    assert max(map(len, (overview + options).splitlines())) <= 80
    assert re.search(r"--options FILE +The same", options)


def test_frequent_commands_import_only_what_they_need(personal):
    heavy = {"packaging", "pydantic", "psutil", "sqlite3", "zmq", "logging", "asyncio"}
    daemons = {"taskq_broker", "taskq_agent"}
    submitting = {"taskq.submit.options", "taskq.submit.submission", "taskq.submit.vetting"}
    submitting |= {"taskq_cli.job_options", "taskq.submit.remarks"}
    rare = {"taskq.admin", "taskq.pending_notes", "taskq_protocol.wire.bearings"}
    rare |= {f"taskq_protocol.messages.{each}" for each in ("fetching", "history")}
    of_one_job = {"rich", "taskq.listing", "taskq_protocol.messages.reasons"}
    needless = {
        "submit --cpus 1 true": of_one_job,
        "status 1": {*of_one_job, *submitting, "taskq.submit.environment"},
        "cancel --state pending": {*of_one_job, *submitting},
        "list --json": {"rich", *submitting},
        "list": submitting,
        "--slurm squeue": {"rich", "typer", *submitting},
        "--slurm sacct": {"rich", "typer", *submitting},
        "--slurm sbatch -o /dev/null --wrap true": {"rich", "typer"},
    }
    personal.client.submit("true")
    for command, modules in needless.items():
        profile = personal.taskq(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        imported = {line.rpartition("|")[2].strip() for line in profile.splitlines()}
        assert "msgspec" in imported
        assert (command, imported & (heavy | daemons | rare | modules)) == (command, set())


def test_list_folds_an_array_unless_it_is_named_or_json_is_wanted(personal):
    array = personal.shell.submit("--hold", "--array", "1-300", "true")
    _, row = personal.taskq("list").stdout.splitlines()
    assert row.endswith("300 tasks, held")
    assert len(personal.shell.json("list", "-s", "queuing")) == 300
    assert personal.shell.json("list", "-s", "done") == []

    cut = personal.taskq("list", array)
    assert (len(cut.stdout.splitlines()), "--all" in cut.stderr) == (1 + 200, True)
    lifted = personal.taskq("list", array, "-m", 250)
    assert (len(lifted.stdout.splitlines()), lifted.stderr) == (1 + 250, "")


def test_colour_needs_a_terminal_and_never_comes_from_a_job(personal):
    personal.client.submit("true", hold=True, name="\x1b[2J\udcff")
    assert "\x1b[33mpending" in on_a_terminal(personal, "list")
    for output in (
        on_a_terminal(personal, "list", env={"NO_COLOR": "1"}),
        personal.taskq("show", 1).stdout,
    ):
        assert "\x1b" not in output
        assert r"\x1b[2J\xff" in output


def test_wait_draws_a_bar_on_a_terminal_and_names_what_failed(personal):
    personal.client.submit("exit $TASKQ_ARRAY_INDEX", array="0-1")
    screen = on_a_terminal(personal, "wait", 1)
    assert "2/2" in screen
    assert "error: array 1 failed: 1 task failed; 1_1: " in screen


def test_changes_say_what_they_did(personal):
    id = personal.shell.submit("--hold", "--array", "1-2", "true")
    assert personal.taskq("priority", id, 5).stdout == "gave priority 5 to 1 (2 jobs)\n"
    assert personal.taskq("cancel", "1_1").stdout == "cancelled 1_1\n"
    assert personal.shell.json("cancel", "--all")["count"] == 1
    again = personal.taskq("cancel", id)
    assert (again.stdout, again.stderr[:5]) == ("", "note:")
    assert personal.shell.json("status", id)["state"] == "cancelled"


def test_cancel_notes_a_job_that_is_slow_to_stop(personal, gate):
    job = personal.client.submit(f"trap '' TERM; {gate.command}", grace="1h")
    gate.reached()
    assert "still stopping" in personal.taskq("cancel", job).stderr
    gate.open()
    assert job.wait().state == "cancelled"


def test_empty_log_says_why(personal):
    result = personal.taskq("logs", personal.shell.submit("--hold", "true"))
    assert (result.stdout, "held" in result.stderr) == ("", True)


def test_closed_pipe_is_quiet(personal):
    personal.client.submit("true", array="1-300", hold=True)
    listing = personal.shell.start("list", "--json")
    listing.stdout.close()
    assert (listing.stderr.read(), listing.wait()) == (b"", 128 + signal.SIGPIPE)


def test_loop_follows_changes_and_leaves_a_stopped_server_stopped(personal):
    job = personal.client.submit("true", hold=True)
    loop = personal.shell.start("list", "-l", "0.05", "--json")
    states = (json.loads(line)[0]["state"] for line in loop.stdout)
    assert next(states) == "pending"
    job.cancel()
    assert "cancelled" in states
    personal.taskq("server", "stop")
    assert b"is stopped; still waiting" in loop.stderr.readline()
    loop.terminate()
    loop.communicate()
    assert personal.process() is None


def test_completion_offers_ids_but_starts_no_server(personal):
    assert completions(personal, "taskq re") == [
        "release",
        "retry",
        "resubmit",
        "relay",
        "reload",
        "revoke",
        "restore",
    ]
    assert completions(personal, "taskq submit --after-f") == ["--after-fail"]
    assert completions(personal, "taskq logs ") == []
    assert personal.process() is None
    personal.client.submit("true")
    assert completions(personal, "taskq logs ") == ["1", "last"]
    assert completions(personal, "taskq drain ") == [it.name for it in personal.client.nodes()]


def test_server_is_not_stopped_for_a_restart_that_would_fail(personal):
    personal.taskq("server", "start")
    shown = personal.shell.json("server", "show")
    assert shown["broker_pid"] == personal.process("broker").pid
    personal.configure(kill_graec="1s")
    result = personal.taskq("server", "restart", check=False)
    assert (result.returncode, "kill_grace" in result.stderr) == (1, True)
    assert personal.process().pid == shown["pid"]
    personal.configure()
    personal.taskq("server", "restart")
    assert personal.process().pid != shown["pid"]
