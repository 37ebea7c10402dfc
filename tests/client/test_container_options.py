"""--image and --mount, as people type them."""

import subprocess
from pathlib import Path

import pytest

from taskq import InvalidInput
from taskq.bash.guarding import FOR_ANY_SHELL, guarded
from taskq.redo import amending
from taskq.submit.submission import build_submission
from taskq_protocol.messages.amendments import SHELL_FUNCTIONS
from taskq_protocol.values import images

DIGEST = "sha256:" + "ab" * 32


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in ("python", "rootfs/bin", "data"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("x.sif", "rootfs/bin/sh", "saved.tar"):
        (tmp_path / file).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (settings := tmp_path / "storage.conf").write_text(f'[storage]\ngraphroot = "{tmp_path}"\n')
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
    (tmp_path / "vfs-images").mkdir()
    (tmp_path / "vfs-images/images.json").write_text(
        '[{"id":"1","names":["localhost/own:latest"]}]'
    )
    return tmp_path


def spec_of(**options):
    return build_submission(["true"], options).spec


@pytest.mark.parametrize(
    ("typed", "pulled"),
    [
        ("ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
        ("python", "docker.io/library/python:latest"),
        (" docker://pytorch/pytorch ", "docker.io/pytorch/pytorch:latest"),
        ("docker.io/ubuntu", "docker.io/library/ubuntu:latest"),
        ("nvcr.io/nvidia/pytorch:25.01-py3", "nvcr.io/nvidia/pytorch:25.01-py3"),
        ("localhost:5000/a_b/c", "localhost:5000/a_b/c:latest"),
        (f"ghcr.io/a/b:V1@{DIGEST}", f"ghcr.io/a/b@{DIGEST}"),
        ("docker://own", "docker.io/library/own:latest"),
    ],
)
def test_names_are_read_as_docker_reads_them(typed, pulled):
    image = spec_of(image=typed).image
    assert (images.kind_of(image), images.full_name(image)) == (images.REGISTRY, pulled)


@pytest.mark.parametrize(
    ("typed", "image", "kind"),
    [
        ("x.sif", "{}/x.sif", images.SIF),
        ("~/x.sif", "{}/x.sif", images.SIF),
        (Path("x.sif"), "{}/x.sif", images.SIF),
        ("rootfs", "{}/rootfs/", images.FOLDER),
        ("./rootfs/", "{}/rootfs/", images.FOLDER),
        ("oras://ghcr.io/a/b.sif", "oras://ghcr.io/a/b.sif", images.SIF),
        ("own", "localhost/own:latest", images.PODMANS_OWN),
    ],
)
def test_images_of_this_machine(typed, image, kind, project):
    assert (read := spec_of(image=typed).image) == image.format(project)
    assert images.kind_of(read) == kind


def test_mounts_are_made_absolute(project):
    mounts = spec_of(
        image="a", mount=["data", "~/x.sif:/a/../b/:ro", Path("data"), "python:rw"]
    ).mount
    assert [each.replace(str(project), "~") for each in mounts] == [
        "~/data:~/data",
        "~/x.sif:/b:ro",
        "~/python:~/python",
    ]
    assert spec_of(image="a", mount="/only/there", on="local").mount == ("/only/there:/only/there",)
    assert spec_of(image="later.sif", after=1).image == f"{project}/later.sif"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"image": ""}, "not the name of an image"),
        ({"image": "--privileged"}, "not the name of an image"),
        ({"image": "Ubuntu"}, "only its tag may have capitals"),
        ({"image": "a" * 400 + "!"}, "not the name of an image"),
        ({"image": "lab/{model}:1"}, "not the name of an image"),
        ({"image": "https://example.test/x.sif"}, "cannot fetch"),
        ({"image": "y.sif"}, "y.sif does not exist"),
        ({"image": "./data"}, "is not an image"),
        ({"image": "./saved.tar"}, "is an archive"),
        ({"image": "saved.tar"}, "is an archive"),
        ({"image": 3}, "--image"),
        ({"mount": "data"}, "name its image with --image"),
        ({"image": "a", "mount": "dtaa"}, "dtaa does not exist"),
        ({"image": "a", "mount": "data:in"}, "not an absolute path"),
        ({"image": "a", "mount": "data:/in:z"}, "SOURCE[:TARGET][:ro]"),
        ({"image": "a", "mount": "type=bind,src=/a,dst=/b"}, "SOURCE[:TARGET][:ro]"),
        ({"image": "a", "mount": "data:"}, "SOURCE[:TARGET][:ro]"),
        ({"image": "a", "mount": "data://"}, "would hide the image"),
        ({"image": "a", "mount": ["data:/in", "python:/in"]}, "/in is given twice"),
        ({"image": "a", "mount": 3}, "--mount"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(InvalidInput) as refusal:
        spec_of(**options)
    assert words in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_guards_work_in_whichever_shell_the_image_has(shell):
    def run(text):
        command = [shell, "-c", guarded(text, is_bash=True)]
        done = subprocess.run(
            command, env={SHELL_FUNCTIONS: FOR_ANY_SHELL}, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    assert run("yes | head -n 1 && echo on") == (0, "y\non\n")
    assert run("echo a | (exit 3)") == (3, "")
    assert run("cd /nowhere; echo on") in ((1, ""), (2, ""))


@pytest.mark.parametrize("option", ["image", "mount"])
def test_path_that_an_update_gives_from_away_leads_to_the_nodes_home(monkeypatch, option):
    monkeypatch.setattr(amending, "away_home", lambda _: "/Users/me")
    amendment, _ = amending.read_amendment({option: "/Users/me/torch.sif"}, None, "update")
    amending.from_here(None, amendment)
    assert amendment.changes["away_home"] == "/Users/me"
