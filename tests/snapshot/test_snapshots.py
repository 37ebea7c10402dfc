import os
import subprocess
import sys
from pathlib import Path

import pytest

import taskq
from tests.harness import eventually


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(cluster, node, monkeypatch):
    folder = cluster.work / "my project"
    write(
        folder,
        {
            ".gitignore": "/data\nout/*\n!out/.gitkeep\n__pycache__\n",
            "train.py": "print('committed')",
            "src/model/__init__.py": "VERSION = 'as submitted'",
            "data/input": "first",
            "out/.gitkeep": "",
        },
    )
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    monkeypatch.chdir(folder)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return folder


@pytest.fixture
def run(cluster):
    """Submits with a snapshot, makes the changes, and only then lets the job start."""

    def run(command, change=lambda: None, **options):
        job = cluster.submit(command, snapshot=True, hold=True, **options)
        change()
        cluster.client.release(job)
        assert job.wait().state == "succeeded", job.logs()
        return job

    return run


def test_edits_after_the_submit_do_not_change_the_result(project, run):
    later = {"train.py": "print('too late')", "new.py": "N = 2"}
    for script in ("train.py", project / "train.py"):
        write(project, {"train.py": "import new; print('edited', new.N)", "new.py": "N = 1"})
        assert run([sys.executable, script], lambda: write(project, later)).logs() == "edited 1\n"


def test_ignored_data_and_outputs_are_the_real_ones(project, run):
    (project / "empty").mkdir()
    command = "cat data/input >out/result; touch empty/mark"
    job = run(command, lambda: write(project, {"data/input": "second"}), output="job.txt")
    assert (project / "out/result").read_text() == "second"
    assert Path(job.info().snapshot, "empty/mark").exists()
    assert job.info().log_path == str(project / "job.txt")
    assert git(project, "status", "--porcelain") == "?? job.txt\n"


def test_job_in_a_subfolder_sees_the_commit_and_changes_of_its_time(project, run):
    write(project, {"train.py": "changed"})
    commit = git(project, "rev-parse", "HEAD")
    job = run(
        'basename "$PWD"; git rev-parse HEAD; git diff --name-only',
        lambda: git(project, "commit", "-qam", "Later"),
        cwd="src",
    )
    assert job.logs() == f"src\n{commit}train.py\n"


PATH_FILE = "{source}"
IMPORT_HOOK = (
    "import sys, importlib.util as util; sys.meta_path.append(type('Finder', (), {{'find_spec': "
    "staticmethod(lambda name, *_, locate=util.spec_from_file_location: "
    "locate(name, '{source}/model/__init__.py') if name == 'model' else None)}}))"
)


@pytest.mark.parametrize("editable", [PATH_FILE, IMPORT_HOOK])
def test_editable_package_imports_from_the_copy(project, run, editable):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "data/venv"], check=True)
    (site,) = project.glob("data/venv/lib/*/site-packages")
    write(site, {"model.pth": editable.format(source=project / "src")})
    write(site, {"sitecustomize.py": "print('their own hook')"})
    python = project / "data/venv/bin/python"
    job = run(
        [python, "-c", "import model; print(model.VERSION)"],
        lambda: write(project, {"src/model/__init__.py": "VERSION = 'edited later'"}),
    )
    assert job.logs().splitlines()[-1] == "as submitted"
    by_hand = subprocess.run([python, "-c", ""], capture_output=True, text=True).stdout
    assert job.logs().startswith(by_hand)


def test_links_and_nested_repositories_are_copied_too(project, run):
    write(
        project, {"vendor/lib/code": "old", "vendor/lib/.gitignore": "big", "vendor/lib/big": "1"}
    )
    git(project / "vendor/lib", "init", "-q")
    write(project.parent, {"outside": "far"})
    os.symlink("../outside", project / "far")
    os.symlink(project / "vendor/lib/code", project / "near")
    later = {"vendor/lib/code": "new", "vendor/lib/big": "2"}
    job = run("cat far near vendor/lib/big", lambda: write(project, later))
    assert job.logs() == "farold2"


def test_pruning_keeps_what_the_job_wrote(cluster, project, run):
    clean = run(f"git status; cd src; {sys.executable} -c 'import model'").info().snapshot
    used = run("echo weights >src/model/best.pt; echo '# tuned' >>train.py").info().snapshot
    assert cluster.client.admin.prune("0s") == 2

    def left():
        return sorted(str(p.relative_to(used)) for p in Path(used).rglob("*") if not p.is_dir())

    eventually(lambda: not Path(clean).parent.exists())
    eventually(lambda: left() == ["src/model/best.pt", "train.py"], describe=left)
    assert (project / "data/input").read_text() == "first"


def test_show_gives_the_path_of_the_copy(cluster, project):
    id = cluster.shell.submit("--snapshot", "true", cwd=project)
    copy = cluster.shell.json("show", id)["snapshot"]
    assert Path(copy, "train.py").read_text() == "print('committed')"
    assert "snapshot" in cluster.taskq("show", id).stdout


def test_refusals_queue_nothing_and_leave_no_copy(cluster, project):
    with pytest.raises(taskq.InvalidInput, match="needs a git work tree"):
        cluster.submit("true", snapshot=True, cwd=cluster.work)
    with pytest.raises(taskq.Refused, match="no node can run"):
        cluster.submit("true", snapshot=True, gpus=9)
    with open(project / "weights.bin", "wb") as huge:
        huge.truncate(2 << 30)
    with pytest.raises(taskq.InvalidInput, match=r"the largest file is weights\.bin"):
        cluster.submit("true", snapshot=True)
    assert os.listdir(project / ".taskq") == [".gitignore"]
    assert cluster.client.jobs() == []


def test_copy_of_a_clean_tree_is_clean(project, run):
    write(project, {".git/info/exclude": "runs*/\n", "runs [a]/log": ""})
    assert run("git status --porcelain").logs() == ""


def test_private_folders_stay_private(project, run):
    write(project, {"keys/token": "hush"})
    (project / "keys").chmod(0o700)
    assert run(["stat", "-c", "%a", "keys"]).logs() == "700\n"


def test_path_in_an_option_leads_to_the_copy(project, run):
    write(project, {"script": "s/committed/as submitted/"})
    later = {"script": "s/committed/too late/"}
    job = run(["sed", f"--file={project}/script", "train.py"], lambda: write(project, later))
    assert job.logs() == "print('as submitted')"


def test_submitting_from_a_git_hook_leaves_the_real_index_alone(cluster, project, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    before = git(project, "ls-files", "-v")
    job = cluster.submit("true", snapshot=True)
    assert git(project, "ls-files", "-v") == before
    assert job.wait().state == "succeeded"


def test_pruning_follows_no_link_out_of_the_copy(cluster, project, run):
    (project / "runs/empty").mkdir(parents=True)
    job = run(f"rm -r .git runs; ln -s '{project}/.git' '{project}/runs' .")
    manifest = Path(job.info().snapshot).with_name("manifest.json")
    cluster.client.admin.prune("0s")
    eventually(lambda: not manifest.exists())
    assert (project / ".git/index").exists()
    assert (project / "runs/empty").exists()


def test_copy_stays_while_a_later_job_works_in_it(cluster, project, run):
    copy = Path(run("true").info().snapshot)
    sequel = cluster.submit("cat ../train.py", cwd=copy / "src", hold=True)
    assert cluster.client.admin.prune("0s") == 0
    cluster.client.release(sequel)
    assert sequel.wait().state == "succeeded"
    assert cluster.client.admin.prune("0s") == 2
    eventually(lambda: not copy.exists())


def test_copy_of_a_relayed_job_is_pruned_too(slurm, cluster, project):
    cluster.client.relays.add("site", "slurm", options=slurm.options)
    job = cluster.submit("true", snapshot=True, on="site", hold=True)
    copy = Path(job.info().snapshot)
    job.cancel()
    assert cluster.client.admin.prune("0s") == 1
    eventually(lambda: not copy.exists())
