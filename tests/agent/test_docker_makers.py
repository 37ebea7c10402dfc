"""Which `docker run` may have made a container. A wrong yes can stop someone else's."""

import os
import shlex
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest

from taskq_agent import processes
from taskq_agent.local.docker.commands import Command
from taskq_agent.local.docker.engine import Container
from taskq_agent.local.docker.watch import Sighting
from taskq_agent.local.records import End
from taskq_agent.local.steps import docker

OWN = "--name=a -e SEED=1 -v /home/alice:/work --gpus device=2"


def container(created=None, **config):
    fields = {
        "Id": "0",
        "Name": "/a",
        "Image": "sha256:0",
        "Created": created or datetime.now(UTC),
        "Config": {"Image": "torch", "Cmd": ["train"], "Env": ["SEED=1"], "AttachStdout": True}
        | config,
        "HostConfig": {"Binds": ["/home/alice:/work"], "DeviceRequests": [{"DeviceIDs": ["2"]}]},
        "State": {"Status": "running", "Running": True, "Pid": 1},
    }
    return msgspec.convert(fields, Container)


def made_by(words, **config):
    lineage = (processes.child(os.getpid()),)
    command = Command(shlex.split(words), {"SEED": "1", "RANK": "0"}, lineage)
    return command.may_have_made(container(**config), usual=["bash"])


def test_command_fits_its_own_container():
    assert made_by(f"{OWN} torch train")
    assert made_by(f"{OWN} torch", Cmd=["bash"])
    assert made_by(f"{OWN} --entrypoint x torch", Cmd=None)
    assert made_by(f"-itd {OWN} torch train", AttachStdout=False)
    assert made_by("-e SEED -v .:/work -v /anonymous --gpus=device=2 torch train")


@pytest.mark.parametrize(
    "words",
    [
        f"{OWN} torch",
        f"{OWN} torch test",
        f"-d {OWN} torch train",
        f"{OWN.replace('=a', ' b')} torch train",
        f"{OWN.replace('=1', '=3')} torch train",
        f"{OWN.replace('=2', '=3')} torch train",
        f"{OWN.replace('alice', 'bob')} torch train",
        f"{OWN} -e RANK torch train",
        "--gpus device=2 torch train",
    ],
)
def test_command_that_asks_for_another_container(words):
    assert not made_by(words)


def test_container_of_compose_or_from_before_the_command():
    assert not made_by(f"{OWN} torch train", Labels={"com.docker.compose.config-hash": "0"})
    assert not made_by(f"{OWN} torch train", created=datetime(2020, 1, 1, tzinfo=UTC))


@pytest.fixture
def node(monkeypatch):
    """Jobs 1 and 2 run, each on the GPU of its number. `stop` is called for what is stopped."""
    node = SimpleNamespace(seen={}, stop=Mock())
    monkeypatch.setattr(docker, "Engine", lambda: node)
    monkeypatch.setattr(docker, "Watch", lambda engine: node)
    monkeypatch.setattr(
        docker.threading, "Thread", lambda target, args, daemon: Mock(start=lambda: target(*args))
    )
    node.step = docker.DockerStep(lambda: {f"GPU-{n}": Mock(label=str(n)) for n in (1, 2)})
    limits = {"grace": 1.0, "time_limit": None, "kill_at": None}
    node.claims = [Mock(job=n, allocation=Mock(gpus=[f"GPU-{n}"]), **limits) for n in (1, 2)]
    for claim in node.claims:
        node.step.prepare(Mock(claim=claim))
    return node


def test_gpu_that_identical_commands_name_does_not_tell_whose_container_it_is(node):
    first, second = node.claims
    node.seen["0"] = Sighting(container(), frozenset([(first.keeper,), (second.keeper,)]))
    node.step.release(second, End(0.0))
    assert not node.stop.called
    node.step.release(first, End(0.0))
    node.stop.assert_called_once_with("0", 1.0)


def test_container_that_is_seen_only_after_its_job_keeps_the_gpu_and_is_stopped(node):
    claim = node.claims[0]
    sighting = Sighting(container(), frozenset([(claim.keeper,)]))
    node.step.release(claim, End(0.0))
    node.seen["0"] = sighting
    assert node.step.left_on("GPU-1") == "kept for the Docker container a, which outlives job 1"
    assert node.step.left_on("GPU-2") is None
    node.stop.assert_called_once_with("0", 1.0)
