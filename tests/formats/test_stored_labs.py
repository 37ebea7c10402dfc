"""A lab that any release left, on either engine, says what it said, and its work goes on."""

import json
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

import taskq
from taskq_protocol.errors import KeyRefused
from taskq_protocol.host import snapshots
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire.joining import join
from taskq_protocol.wire.keys import decode_token, encode_token
from tests.formats import readings
from tests.formats.recordings import (
    differences,
    load_into_postgresql,
    moved,
    read_json,
    releases_with,
    restore_files,
)
from tests.harness import eventually
from tests.harness.cluster import Cluster, Node
from tests.harness.gpus import SimulatedGpus
from tests.harness.lab import _own_loopback_address
from tests.harness.requirements import require_root
from tests.harness.shell import Shell

pytestmark = pytest.mark.on_sqlite  # each recording has its own engine

HELD = {
    "revised": "kept 4\nrevised 5\n",
    "fed": "up given\n",
    "batch": "word 1 2 batch\nword 3 2 batch\n",
    "service": "up\n",
    "upload": "as submitted\n",
}
WAITING = {"follower": "followed\n" * 2, "client": "reached\n", "reserved": "2 GPUs\n"}


class RecordedLab(Cluster):
    def __init__(self, sandbox, recording, request):
        require_root()  # whose jobs they are
        super().__init__(sandbox, start=False)
        self.scene = scene = read_json(recording / "scene.json")
        self.url = scene["url"] and request.getfixturevalue("postgresql").new_database()
        self._recording = recording
        self.places = {scene["url"]: self.url} if self.url else {}
        self.places |= {scene["root"]: str(sandbox.root), scene["host"]: _own_loopback_address()}
        restore_files(recording, sandbox.root, self.places)
        if self.url:
            load_into_postgresql(recording / "ledger.sql", self.url, self.places)

    def recorded(self, name):
        return moved(read_json(self._recording / name), self.places)

    def job(self, label):
        return self.client.job(self.scene["ids"][label])

    def start_agents(self):
        gpu1 = Shell(self.sandbox, self.sandbox.root / "gpu1")
        gpu1.env |= SimulatedGpus(self.sandbox, 3).env
        self.nodes += [Node(self, "head", self.shell, None), Node(self, "gpu1", gpu1, None)]
        for node in self.nodes:
            node.agent.start()


@pytest.mark.parametrize(
    "recording",
    releases_with("lab") + releases_with("heads"),
    ids=lambda folder: f"{folder.parent.name}-{folder.name}",
)
def test_lab_opens_whole_and_goes_on(sandbox, recording, request):
    lab = RecordedLab(sandbox, recording, request)
    stored = readings.from_the_files(sandbox.root, lab.url)
    assert list(differences(stored, lab.recorded("stored.json"))) == []
    lab.broker.start()
    answers = readings.from_the_broker(lab.client)
    assert list(differences(answers, lab.recorded("answers.json"))) == []
    check_logins(lab)

    lab.start_agents()
    assert readings.heads(lab.client) == lab.recorded("scene.json")["heads"]
    check_what_only_the_node_knew(lab)
    check_files_of_ended_jobs(lab)
    check_the_queue_goes_on(lab)
    if "snapshot" in lab.scene["ids"]:
        check_snapshot(lab)


def check_logins(lab):
    alice, gone = (lab.sandbox.root / f"laptop-of-{name}" for name in ("alice", "gone"))
    with taskq.Client(alice) as client:
        assert client.unbook(1).startswith("ended booking 1")
    with taskq.Client(gone) as client, pytest.raises(KeyRefused):
        client.ping()
    invitation = decode_token(lab.scene["token"])
    address = moved(invitation.address, lab.places)
    token = encode_token(replace(invitation, address=address, heads=Heads()))
    assert join(token, "node", lab.sandbox.root / "key.json", "late").name == "late"


def check_what_only_the_node_knew(lab):
    job = lab.job("unreported")
    info = job.wait()
    assert (info.exit_code, info.attempt, info.result) == (7, 1, {"loss": 1})
    assert job.logs() == "before\nafter\n"
    hooks = [line.split() for line in (lab.work / "hooks").read_text().splitlines()]
    assert [words[1:] for words in hooks if words[0] == job.id] == [[], ["exit"]]
    eventually(lambda: job.info().notices[0].state == "sent")
    assert (lab.work / "notices").read_text() == "began\n"


def check_files_of_ended_jobs(lab):
    assert readings.timed_log(lab.shell, lab.job("timed").id) == lab.scene["timed log"]
    assert lab.job("ranks").logs(rank=1) == "rank 1\n"
    lab.job("uploaded").fetch(to=(fetched := lab.sandbox.folder("fetched")))
    assert {it.name: it.read_text() for it in fetched.iterdir()} == {"result": "as submitted\n"}


def check_the_queue_goes_on(lab):
    (lab.work / "batch.sh").unlink()
    (lab.work / "mended").touch()
    lab.client.release(map(lab.job, HELD))
    lab.client.retry(lab.job("failed"))
    for label, log in (HELD | WAITING | {"blocked": ""}).items():
        job = lab.job(label)
        assert (label, job.wait().state, job.logs()) == (label, "succeeded", log)
    assert int(lab.submit("true", hold=True).id) == lab.recorded("stored.json")["last number"] + 1


def check_snapshot(lab):
    job = lab.job("snapshot")
    folder = Path(job.info().snapshot).parent
    renew_fingerprints(folder)
    lab.client.release(job)
    assert (job.wait().state, job.logs()) == ("succeeded", "as submitted\n")
    assert (lab.work / "project/result").read_text() == "as submitted\n"
    eventually(lambda: is_pruned(lab, folder))


def is_pruned(lab, folder):
    lab.client.admin.prune("0.001s")
    return not folder.exists()


def renew_fingerprints(folder):
    """No copy has the `ctime` of its original, nor its size if it named the recorder's folder."""
    manifest = read_json(folder / snapshots.MANIFEST)
    for name, fingerprint in manifest["entries"].items():
        if fingerprint:
            status = os.lstat(folder / name)
            fingerprint[0], fingerprint[2] = status.st_size, status.st_ctime_ns
    (folder / snapshots.MANIFEST).write_text(json.dumps(manifest))
