"""`--upload` on a real head and node, which only the network joins."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from taskq import InvalidInput, Refused
from taskq.submit.sending import with_upload
from taskq.submit.submission import build_submission
from taskq.upload.sending import Parcel, kept_again
from taskq_protocol.errors import KeyRefused
from taskq_protocol.wire.manifests import read_manifest
from taskq_protocol.wire.streams import Stream
from tests.harness import eventually
from tests.harness.daemons import write_config
from tests.harness.lab import Lab
from tests.system.uploads.projects import copies_on, git, output, project, stored_bytes

ODD = os.fsdecode(b"odd \xff\n'$(x)")


def storekeeper_of(lab):
    children = psutil.Process(lab.client.ping().pid).children()
    return next(each for each in children if each.name() == "taskq-store")


def test_job_runs_in_a_copy_that_is_pruned_with_it(sandbox, monkeypatch):
    lab = Lab(sandbox)
    node = lab.join_node("gpu1", cpus=4)
    data = os.urandom(3 << 20)
    files = {".gitignore": "ignored\n", "src/run.sh": "#!/bin/sh\necho old\n", "gone": "", ODD: "x"}
    root = project(sandbox.folder("my project"), files | {"data": data, "ignored/big": "outside"})
    project(root / "vendor", {"lib": "nested"})
    (root / "src/run.sh").write_text("#!/bin/sh\necho new\n")
    (root / "src/run.sh").chmod(0o755)
    (root / "gone").unlink()
    (root / "untracked").write_text("fresh")
    (root / "src/link").symlink_to(root / "untracked")

    text = f"./run.sh; cat link '{root}/vendor/lib' '{root}/ignored/big'; echo 1 >'{root}/made'"
    id = lab.shell.submit("--upload", "--hold", "-o", "logs/out", "-c", text, cwd=root / "src")
    (root / "untracked").write_text("later")
    lab.broker.kill()
    lab.broker.start()
    lab.client.release(id)
    first = lab.client.job(id)
    assert output(first) == "new\nfreshnestedoutside"
    assert first.info().upload == str(root)
    (place,) = copies_on(node)
    tree = place / "tree"
    assert sorted(os.listdir(tree)) == sorted(
        [".gitignore", "data", "made", ODD, "src", "untracked", "vendor"]
    )
    assert (tree / "data").read_bytes() == data
    assert (tree / "src/logs/out").exists()
    assert not (root / "made").exists()
    entries = read_manifest(place).entries
    assert all(each.is_unchanged((tree / each.path).lstat()) for each in entries)

    # Only what changed is sent, and a copy that its job has spoilt is no source for the next.
    with (tree / "data").open("r+b") as file:
        file.write(b"spoilt")
    os.utime(tree / "data", (int((root / "data").stat().st_mtime),) * 2)
    sent, write = [], Stream.write
    monkeypatch.setattr(Stream, "write", lambda it, data: (sent.append(len(data)), write(it, data)))
    array = lab.submit("echo $TASKQ_ARRAY_INDEX >>seen", array="1-6", upload=True, cwd=root)
    assert sum(sent) < 2000
    assert array.wait(timeout=60).state == "succeeded"
    shared = copies_on(node)[1] / "tree"
    assert sorted((shared / "seen").read_text().split()) == list("123456")
    assert (shared / "data").read_bytes() == data

    assert output(lab.client.resubmit(first, upload=True)) == "new\nlaternestedoutside"
    again = lab.client.resubmit(first, hold=True)
    lab.taskq("prune", "--older-than", "0s")
    eventually(lambda: not copies_on(node))
    lab.client.release(again)
    assert output(again) == "new\nfreshnestedoutside"
    lab.taskq("prune", "--older-than", "0s")
    eventually(lambda: not copies_on(node) and not stored_bytes(lab))


@pytest.mark.on_sqlite
def test_waiting_for_the_head_and_losing_it(sandbox):
    lab = Lab(sandbox)
    node = lab.add_node(cpus=4)
    root = project(sandbox.folder("project"), {"a": "one"})
    waiting, cancelled, lost = lab.client.submit_many(
        ["cat a"] * 3, upload=True, cwd=root, hold=True
    )
    storekeeper_of(lab).send_signal(signal.SIGSTOP)
    lab.client.release([waiting, cancelled])
    for job in (waiting, cancelled):
        eventually(lambda job=job: "fetching its upload" in job.info().message)
    cancelled.cancel()
    assert cancelled.wait(timeout=60).state == "cancelled"
    lab.broker.restart()
    assert output(waiting) == "one"

    later_attempts_return_to_their_checkpoints(lab, root)
    request = build_submission('cat "$TASKQ_PAYLOAD"; pwd', {"cwd": "/"})
    sent = with_upload(
        lab.client._connection, request, tree=False, payload=b"pickle", dry_run=False
    )
    assert output(lab.client._send(sent, {}, False)) == "pickle/\n"

    shutil.rmtree(lab.home / "broker/uploads")
    lab.client.release(lost)
    info = lost.wait(timeout=60)
    assert (info.state, "no longer has" in info.message) == ("failed", True)
    with pytest.raises(Refused, match="no longer has"):
        lab.client.resubmit(waiting)
    assert output(lab.client.resubmit(lost, upload=True)) == "one"
    assert not [each for each in copies_on(node) if each.suffix]


def later_attempts_return_to_their_checkpoints(lab, root):
    lab.add_node("node2", cpus=2)
    ranks = lab.submit("cat a", nodes=2, upload=True, cwd=root)
    assert (output(ranks), ranks.logs(rank=1)) == ("one", "one")
    saving = "cat checkpoint || { echo saved >checkpoint; exit 1; }"
    options = {"upload": True, "cwd": root, "on": "node2,local"}
    pinned = lab.submit(saving, preemptible=True, **options)
    usual = lab.submit(saving, **options)
    assert {job.wait(timeout=60).state for job in (pinned, usual)} == {"failed"}
    blocker = lab.submit(["sleep", "1000"], on="node2", cpus=2)
    eventually(lambda: blocker.info().state == "running")
    lab.client.retry([pinned, usual])
    assert usual.wait(timeout=60).node == "node1"
    assert "its checkpoints are in its upload's copy on node2" in pinned.info().message
    with pytest.raises(Refused, match="copy on node2; to start afresh"):
        lab.client.update(pinned, cpus=3)
    blocker.cancel()
    assert output(pinned) == "saved\n"
    lab.client.update(usual, preemptible=True, on="node2")
    lab.client.retry(usual)
    assert output(usual) == "saved\n"  # by its first attempt


def test_each_user_has_a_bounded_store_of_their_own(sandbox, monkeypatch):
    lab = Lab(sandbox, upload_quota="1M")
    (alice, _), (bob, _) = lab.log_in("alice"), lab.log_in("bob")
    root = project(sandbox.folder("project"), {"secret": os.urandom(600_000)})
    request, parcel = build_submission("true", {"cwd": root}), Parcel(str(root))
    parcel.store(alice._connection, request)
    with pytest.raises(Refused, match="no longer has"):
        kept_again(bob._connection, parcel.attached_to(request))
    parcel.store(bob._connection, request)
    assert stored_bytes(lab) == 1_200_000

    (root / "secret").write_bytes(os.urandom(600_000))
    with pytest.raises(Refused, match="a user may keep"):
        Parcel(str(root)).store(alice._connection, request)
    write_config(lab.home, broker={"upload_quota": "1.1M"})
    lab.client.admin.reload()
    with pytest.raises(Refused, match=r"a user may keep 1\.1M"):
        Parcel(str(root)).store(alice._connection, request)

    # One that changes between its hash and its sending is read again.
    (root / "secret").write_text("before")
    parcel = Parcel(str(root))
    (root / "secret").write_text("after!!")
    parcel.store(alice._connection, request)
    assert stored_bytes(lab) == 1_200_007

    (root / "secret").write_text("honest")
    monkeypatch.setattr(Parcel, "_content", lambda *_: b"forged")
    with pytest.raises(Refused, match="damaged"):
        Parcel(str(root)).store(alice._connection, request)

    lab.client.admin.revoke("alice")
    with pytest.raises(KeyRefused):
        parcel.store(alice._connection, request)


def test_what_cannot_be_sent_is_refused_before_anything_is(sandbox, monkeypatch):
    folder = sandbox.folder("project")
    with pytest.raises(InvalidInput, match="--upload needs a git work tree"):
        Parcel(str(folder))
    project(folder, {"a": "", "data/1": "", "data/2": ""})
    with Path(folder, "weights.pt").open("wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(InvalidInput, match=r"limit is 1.*weights\.pt"):
        Parcel(str(folder))
    monkeypatch.setattr("taskq_protocol.limits.UPLOAD_FILES", 3)
    with pytest.raises(InvalidInput, match=r"4 files.*data \(2\)"):
        Parcel(str(folder))


def test_folder_that_became_a_link_is_sent_as_one(sandbox):
    root = project(sandbox.folder("project"), {"data/a": "x", "src/b": "y"})
    git(root, "commit", "-m", "first")
    (root / "data").rename(root.parent / "elsewhere")
    (root / "data").symlink_to("../elsewhere")
    (sandbox.work / "short").symlink_to(root)
    parcel = Parcel(f"{sandbox.work}/short/src")
    spec = parcel.attached_to(build_submission("true", {})).spec
    assert spec.upload.roots == (f"{sandbox.work}/short", str(root))
    assert [(each.path, each.target) for each in parcel._manifest.entries] == [
        ("data", f"{root.parent}/elsewhere"),
        ("src/b", ""),
        ("src", ""),
    ]
