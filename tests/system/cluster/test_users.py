"""Two Unix users on a node that joined: what each can do, and what neither can do to the other."""

import os
import subprocess

import pytest
from msgspec.structs import replace

from taskq_protocol.errors import Refused
from taskq_protocol.host import snapshots
from taskq_protocol.messages.administration import Prune
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.checkups import ExamineNode
from taskq_protocol.messages.relays import AddRelay, RelaySpec
from taskq_protocol.messages.requests import (
    BatchEntry,
    Cancel,
    Recall,
    Release,
    Retry,
    SubmitMany,
    Update,
)
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Forwarded
from taskq_protocol.wire.sessions import Hello
from tests.harness import accounts, eventually, until
from tests.harness.lab import Lab
from tests.harness.machines import Machine
from tests.harness.wire import Wire, new_call, plain, submission
from tests.system.cluster.refusals import refused

PROJECT = 45100

# Sends the frames that it is given, and waits for the answer to the last.
CLAIM = """
import sys
from taskq_protocol.wire.dealer import Dealer
with Dealer(sys.argv[1]) as dealer:
    for frame in sys.argv[2:]:
        dealer.socket.send(bytes.fromhex(frame))
    while b"last-call" not in dealer.socket.recv():
        pass
"""


@pytest.fixture
def machine(sandbox, carol, dave):
    machine = Machine(sandbox)
    machine.add_users(carol, dave, groups={PROJECT: [carol]})
    return machine


@pytest.fixture
def lab(sandbox, machine):
    return Lab(sandbox, machine)


@pytest.fixture
def node(lab, machine, carol):
    return lab.join_node("gpu1", machine=machine, executable=carol.taskq)


def test_job_has_its_submitters_uid_and_groups(lab, node, carol, dave):
    for user, groups in [(carol, [carol.gid, PROJECT]), (dave, [dave.gid])]:
        status = lab.shell_on(node, user).taskq("run", "cat", "/proc/self/status").stdout
        fields = {name[:-1]: values for name, *values in map(str.split, status.splitlines())}
        assert fields["Uid"] == fields["Gid"] == [str(user.uid)] * 4
        assert list(map(int, fields["Groups"])) == groups
        assert int(*fields["CapPrm"], 16) == 0
    assert [job.user for job in lab.client.jobs()] == ["carol", "dave"]


def test_only_the_owner_and_administrators_touch_a_job(lab, node, carol, dave, gate):
    owner, other = lab.shell_on(node, carol), lab.shell_on(node, dave)
    id = owner.submit(
        "--env", "GIVEN=hush", "-c", f"echo $KEPT; {gate.command}", env={"KEPT": "hush"}
    )
    job = lab.client.job(id)
    gate.reached()
    log = until(job, state="running").log_path

    for command in (["cancel", "--force", id], ["update", id, "--time", "1s"], ["logs", id]):
        assert "belongs to carol" in refused(other, *command)
    assert "belongs to carol" in refused(lab.shell_on(node), "cancel", "--force", id)  # its root
    assert "hush" not in other.taskq("show", id, "--json").stdout
    assert other.taskq("prune", "--older-than", "0s").stdout == "pruned 0 jobs\n"
    search = ["grep", "-rls", "hush", lab.home, node.home, log]
    assert subprocess.run(search, capture_output=True).stdout
    found = subprocess.run(
        search, capture_output=True, user=dave.uid, group=dave.gid, extra_groups=[]
    )
    assert found.stdout == b""

    assert owner.taskq("logs", id).stdout == job.logs() == "hush\n"
    assert "--force" in refused(lab.shell, "cancel", id)
    lab.client.cancel(id, force=True)
    assert job.wait().message == "cancelled by root"
    assert "belongs to carol" in refused(other, "retry", id)


@pytest.mark.parametrize("through", ["agent", "broker"])
def test_user_cannot_claim_anothers_name(lab, node, carol, dave, through):
    held = lab.shell_on(node, carol).submit("--hold", "true")
    cancel = new_call(Cancel(ids=[held]))
    as_carol = {"user": "carol", "User-Id": "carol", "admin": True}
    frames = [
        Forwarded(b"ticket", "carol", codec.encode(cancel)),
        plain(cancel) | as_carol,
        plain(new_call(None)) | {"request": plain(cancel.request) | as_carol},
        Hello("gpu9", "state", "nonce"),
        plain(Call("last-call", submission("true", hold=True))) | as_carol,
    ]
    home = node.home if through == "agent" else lab.home
    command = [dave.taskq.with_name("python"), "-c", CLAIM, f"ipc://{home}/{through}.sock"]
    subprocess.run(
        command + [codec.encode(frame).hex() for frame in frames],
        env={"USER": "carol", "LOGNAME": "carol"},
        user=dave.uid,
        check=True,
    )
    assert [(job.user, job.reason) for job in lab.client.jobs()] == [
        ("carol", "held"),
        ("dave", "held"),
    ]


def test_output_and_symlinks_reach_nothing_that_the_user_could_not(lab, node, carol, dave):
    private = lab.sandbox.folder("carols", mode=0o700, owner=carol)
    secret = private / "secret"
    secret.write_text("hush\n")
    os.chown(secret, carol.uid, carol.gid)
    (lab.work / "link").symlink_to(secret)
    shell = lab.shell_on(node, dave)

    for output in (secret, private / "new" / "file", "link"):
        info = lab.client.job(shell.submit("-o", output, "echo", "scribble")).wait()
        assert (info.state, info.reason) == ("failed", "launch")
        assert "Permission denied" in info.message
        assert "hush" not in shell.taskq("logs", info.id, check=False).stdout

    own = node.home / "logs" / dave.name / "$TASKQ_JOB_ID.1.log"
    for output, swap in (
        ([], f"ln -sf {secret} {own}"),
        (["-o", "own.log"], f"ln -sf {secret} {own}; ln -sf {secret} own.log"),
    ):
        id = shell.submit(*output, "-c", f"echo enough to cover it; {swap}")
        assert os.readlink(lab.client.job(id).wait().log_path) == str(secret)
        assert "Permission denied" in refused(shell, "logs", id)

    assert (
        "Permission denied" in lab.client.job(shell.submit("--cwd", "/root", "true")).wait().message
    )
    shell.taskq("prune", "--older-than", "0s")
    assert list(private.iterdir()) == [secret]
    assert secret.read_text() == "hush\n"


def test_node_that_lacks_the_user_or_folder_passes_the_job_on(lab, node, carol, sandbox):
    data, bare = sandbox.folder("data"), Machine(sandbox)
    (data / "project").mkdir(mode=0o755)
    bare.mount_disk(data)
    lab.join_node("bare", machine=bare, executable=carol.taskq)
    for shell, options, why in [
        (lab.shell_on(node, carol), [], "there is no user carol on bare"),
        (lab.shell, ["--cwd", data / "project"], f"cannot enter the folder {data}/project on bare"),
    ]:
        info = lab.client.job(shell.submit(*options, "--on", "bare,gpu1", "true")).wait()
        assert (info.state, info.node, info.attempt) == ("succeeded", "gpu1", 1)
        info = lab.client.job(shell.submit(*options, "--on", "bare", "true")).wait()
        assert (info.state, info.reason) == ("failed", "launch")
        assert why in info.message


def test_nodes_word_runs_no_privileged_job_on_the_brokers_machine(lab, machine, carol, dave, alice):
    lab.reconfigure(admins=["carol"])
    head = lab.add_node("head", executable=carol.taskq)
    head.agent.stop()
    head.shell.machine = machine
    head.agent.start()
    node = Wire(lab.sandbox, lab.node_key("gpu1"))

    for user in ("root", "carol", alice.name):
        with pytest.raises(Refused, match="head is the broker's machine"):
            node.call(submission("true"), vouching_for=user)
    waiting = node.call(submission("true", wait_for_node=True), vouching_for="carol")["id"]
    lab.broker.restart()
    ordinary = node.call(submission("true"), vouching_for="dave")["id"]
    assert lab.client.job(ordinary).wait().state == "succeeded"
    assert "head is the broker's machine" in lab.client.job(waiting).info().message

    own = lab.shell_of(carol)
    failed, held = own.submit("false"), own.submit("--hold", "true")
    assert lab.client.job(failed).wait().exit_code == 1
    for request in (
        Retry(ids=[failed]),
        Release(ids=[held]),
        Update(ids=[held], amendment=Amendment(changes={"env": {"BASH_ENV": "/planted"}})),
        Update(ids=[held], time_limit=9, amendment=Amendment(derived={held: {"cwd": "/planted"}})),
        SubmitMany(environments=[{}], entries=[BatchEntry(submission("true"), 0)]),
        AddRelay(RelaySpec(name="site", kind="slurm"), node="head"),
        ExamineNode("head"),
    ):
        with pytest.raises(Refused, match="broker's machine"):
            node.call(request, vouching_for="carol")
    with pytest.raises(Refused, match="submitted elsewhere, and carol is privileged"):
        node.call(Recall(ids=[held]), vouching_for="carol")
    assert node.call(Recall(ids=[held]), vouching_for="dave")["jobs"] == []
    assert "was submitted on gpu1" in own.taskq("resubmit", waiting, check=False).stderr
    own.taskq("release", held)
    assert lab.client.job(held).wait().state == "succeeded"


def test_nodes_word_deletes_no_privileged_users_files_on_the_brokers_machine(lab):
    lab.add_node("head")
    node = Wire(lab.sandbox, lab.node_key("gpu1"))

    def submit_and_prune(name, call):
        folder = lab.sandbox.folder(name)
        (folder / "file").touch()
        snapshots.record(str(folder))
        request = submission("true", hold=True, wait_for_node=True)
        request.spec = replace(request.spec, snapshot=str(folder / "tree"))
        call(Cancel(ids=[call(request)["id"]]))
        assert call(Prune(0))["jobs"] == 1
        return folder / "file"

    kept = submit_and_prune("vouched", lambda request: node.call(request, vouching_for="root"))
    gone = submit_and_prune("own", Wire(lab.sandbox, lab.home / "broker.sock").call)
    eventually(lambda: not gone.exists())
    assert kept.exists()


def test_names_as_directory_services_give_them(lab, node, machine, tools):
    spaced, odd = accounts.made_up("erin ng", 45003, tools), accounts.made_up("a;b", 45004, tools)
    machine.add_users(spaced, odd)
    assert lab.shell_on(node, spaced).taskq("run", "id", "-un").stdout == "erin ng\n"
    assert "cannot use the user name 'a;b'" in refused(lab.shell_on(node, odd), "list")


def test_hung_directory_on_a_node_stops_only_the_users_that_it_has_yet_to_name(
    lab, node, machine, tools, sandbox
):
    known, new = accounts.made_up("kim", 45005, tools), accounts.made_up("lou", 45006, tools)
    machine.add_users(known, new)
    lab.shell_on(node, known).taskq("list")
    os.mkfifo(silent := sandbox.root / "passwd")
    machine.run("mount", "--bind", silent, "/etc/passwd")
    assert "directory of users does not answer" in refused(lab.shell_on(node, new), "list")
    assert lab.shell_on(node, known).taskq("list").returncode == 0
