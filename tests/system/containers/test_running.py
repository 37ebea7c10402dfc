"""Jobs in containers of real runtimes."""

import os
from pathlib import Path

import psutil

from tests.harness import eventually, processes, until
from tests.harness.cgroups import require_enforced

ODD = "two\nlines, $(echo) `echo` \\u000A \"'\\ é "
SURVEY = """greet; id -un; id -u; umask; pwd; cat
echo "$PATH|$LD_LIBRARY_PATH|$TOOL_HOME|$MODE|${CONDA_PREFIX-none}|${EMPTY-unset}|$PYTHONPATH"
printf '%s|' "$ODD" "$GIVEN" >odd
echo loss=0.5 >"$TASKQ_RESULT"
cat /in/data; if touch /in/new 2>/dev/null; then echo writable; fi
touch "$HOME/dot" "${TMPDIR:-/tmp}/scratch$$" && rm "${TMPDIR:-/tmp}/scratch$$"
for each in net ipc; do readlink /proc/self/ns/$each; done; stat -c %d /dev/shm
yes | head -n 1"""


def test_job_in_a_container_is_like_any_other(site, sandbox):
    (driver := sandbox.work / "driver").write_text("cuda\n")
    site.machine.declare_gpus(driver)
    require_enforced(site.add_node(gpus=2), "memory")
    image = site.registry.push("1", "one")
    for check in (
        it_runs_as_its_user_with_their_folder_and_variables,
        it_cannot_save_its_results_where_they_would_be_lost,
        it_runs_in_its_upload_after_its_setup,
        it_runs_a_batch_script_as_it_was,
        it_ends_as_its_command_does,
        it_stays_within_its_job,
        it_outlives_its_keeper_and_leaves_nothing_if_its_holder_is_killed,
    ):
        check(site, sandbox, image)
        site.assert_nothing_is_left()


def it_runs_as_its_user_with_their_folder_and_variables(site, sandbox, image):
    inputs = sandbox.folder('in,puts="a b"', mode=0o777)
    (inputs / "data").write_text("mounted\n")
    (sandbox.work / "input").write_text("piped\n")
    sandbox.folder("work/src", mode=0o777)
    host = {"CONDA_PREFIX": "/conda", "LD_LIBRARY_PATH": "/conda/lib", "TOOL_HOME": "/usr"}
    own = {"MODE": "user", "ODD": ODD, "EMPTY": "", "PYTHONPATH": "src:/usr/lib/python3"}
    options = ["--mount", f"{inputs}:/in:ro", "--input=input", f"--env=GIVEN=a\n{ODD}"]
    job = site.submit(image, *options, "-c", SURVEY, env=host | own, umask=0o027)
    ours = site.submit(image, "--env=PATH=/bin", "--env=TOOL_HOME=/x", "/bin/env")
    moved = site.submit(image, "--mount=.:/project", "--cwd=/project/src", "-c", "pwd | tee at")

    *lines, network, ipc, shm, last = site.output(job).splitlines()
    name = "daemon" if site.runtime == "podman" else "other"  # the image's own for that uid
    assert lines[:6] == ["hello from one", name, "1", "0027", str(sandbox.work), "piped"]
    path, libraries, *rest = lines[6].split("|")
    assert (path.split(":")[0], libraries.split(":")[0]) == ("/opt/bin", "/opt/lib")
    assert "conda" not in libraries
    assert (rest, lines[7:], last) == (["/opt", "user", "none", "", "src"], ["mounted"], "y")
    assert [network, ipc] == [
        os.readlink(f"/proc/{site.machine.pid}/ns/{n}") for n in ("net", "ipc")
    ]
    assert int(shm) == os.stat("/dev/shm").st_dev
    written = sandbox.work / "odd"
    assert written.read_text() == f"{ODD}|a\n{ODD}|"
    assert (written.stat().st_uid, written.stat().st_mode & 0o777) == (site.user.uid, 0o640)
    assert (site.machine.home / "dot").exists()
    assert {"PATH=/bin", "TOOL_HOME=/x", "MODE=image"} <= {*site.output(ours).splitlines()}
    assert site.output(moved) == "/project/src\n"
    site.shell.taskq("fetch", moved.id, "at", "--to", sandbox.work / "fetched")
    assert (sandbox.work / "fetched/at").read_text() == "/project/src\n"
    assert job.info().result == {"loss": 0.5}
    assert job.info().execution["mount"] == [f"{inputs}:/in:ro"]


def it_cannot_save_its_results_where_they_would_be_lost(site, sandbox, image):
    machine, home = site.machine, site.machine.home
    machine.mount_disk(Path("/media"))
    machine.run("install", "-d", "-o", site.user.uid, "/media/disk", "/media/disk/project")
    machine.path("/media/link").symlink_to("disk")
    (home / "scratch").symlink_to("/media/link")
    text = "for each in ../out /data/out /mnt/out out; do mkdir -p $each && echo made $each; done"
    options = [f"--cwd={home}/scratch/project", f"--mount=/media/link/project:{home}/inner/again"]
    lines = site.output(site.submit(image, *options, "-c", text)).splitlines()
    assert [line for line in lines if line.startswith("made")] == ["made out"]
    assert machine.path("/media/disk/project/out").exists()
    assert all(each.stat().st_mode & 0o200 for each in (home, home / "inner"))


def it_runs_in_its_upload_after_its_setup(site, sandbox, image):
    root = sandbox.folder("uploaded", owner=site.user)
    files = "git init -q; mkdir src; echo export A=sent >env.sh"
    site.machine.as_user("sh", "-ec", f"cd {root}; {files}", env=os.environ | {"HOME": str(root)})
    options = ["--upload", f"--cwd={root}/src", f"--setup=. {root}/env.sh"]
    site.output(site.submit(image, *options, "-c", "echo $A >../made"))
    (made,) = site.node.home.glob("uploads/*/*/tree/made")
    assert made.read_text() == "sent\n"


def it_runs_a_batch_script_as_it_was(site, sandbox, image):
    script = sandbox.work / "train.sh"
    script.write_text('#!/bin/sh\n#SBATCH -H -c 1\necho $SLURM_CPUS_PER_TASK "$(dirname "$0")"\n')
    job = site.submit(image, "train.sh")
    script.write_text("exit 1\n")
    site.shell.taskq("release", job.id)
    assert site.output(job) == "1 .\n"


def it_ends_as_its_command_does(site, sandbox, image):
    lines = ["exit 137", "kill -USR1 $$", "false | cat", "cd /nowhere; true"]
    (sandbox.work / "tasks").write_text("".join(f"{line};0\n" for line in lines))
    tasks = site.submit(image, "--file=tasks")
    missing = site.submit(image, "python3", "train.py")
    unmounted = site.submit(image, "--on=local", "--mount=/nowhere", "true")
    hog = site.submit(
        image, "--mem=48M", "dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1"
    )

    assert hog.wait().reason == "out_of_memory"
    tasks.wait()
    ends = [site.cluster.client.job(f"{tasks}_{n}").info() for n in (1, 2, 3, 4)]
    assert [(it.exit_code, it.signal) for it in ends] == [
        (137, None),
        (None, 10),
        (1, None),
        (2, None),
    ]
    assert (missing.wait().reason, unmounted.wait().reason) == ("launch", "launch")
    assert missing.info().message == f"in {image}: program not found: python3"
    assert unmounted.info().message.endswith("--mount /nowhere: No such file or directory")


def it_stays_within_its_job(site, sandbox, image):
    node = site.node
    first, second, third = sandbox.gate(), sandbox.gate(), sandbox.gate()
    mount = f"--mount={sandbox.root}"
    neighbour = site.submit(image, mount, "--gpus=1", "-c", f"{first.wait}; cat /driver || :")
    first.reached()
    # It needs its image's files after the signal, and would say so if it got another.
    saving = f"trap 'echo TERM; {third.wait}; greet; exit' TERM; setsid sleep 999 & {second.wait}"
    options = [mount, "--gpus=1", "--grace=60s", "--env=TOKEN=s3cret"]
    opening = "".join(f"cat /dev/nvidia{minor}; " for minor in node.gpus.minors)
    job = site.submit(image, *options, "-c", f"{opening}echo $CUDA_VISIBLE_DEVICES; {saving}")
    command = second.reached()

    [gpu] = until(job, state="running").gpu_indices
    with node.gpus.used_by(command.pid, gpu=gpu):
        assert eventually(lambda: node.info().gpus[gpu].processes)[0].job == job.id
    entered = site.shell.taskq("exec", job, input="greet; id -u; pwd; echo $TOKEN $PATH").stdout
    assert entered.splitlines() == [
        "hello from one",
        str(site.user.uid),
        str(sandbox.work),
        f"s3cret {command.environ()['PATH']}",
    ]
    keeper = command.parent()
    assert keeper.name() == "taskq-keeper"
    cgroups = {_cgroup(each) for each in site.machine.helpers()}
    assert cgroups == {_cgroup(first.reached()), _cgroup(command)}
    assert not any("s3cret" in " ".join(each.cmdline()) for each in site.machine.helpers())

    node.agent.restart()
    first.open()
    assert ("cuda" in site.output(neighbour)) == (site.runtime == "podman")
    left_behind = processes.descendants(of=keeper)
    site.cluster.client.cancel(job, force=True)
    third.reached()
    third.open()
    assert job.wait().state == "cancelled"
    lines = [line for line in job.logs().splitlines() if line != "Terminated"]
    # No driver is behind the files, so the one that the filter lets it open is "no such device".
    answers = [line.rpartition(": ")[2] for line in lines[:2]]
    assert (answers[gpu], answers[1 - gpu]) == (
        "No such device or address",
        "Operation not permitted",
    )
    assert lines[2:] == [node.gpus.uuids[gpu], "TERM", "hello from one"]
    assert not any(map(processes.alive, left_behind))


def it_outlives_its_keeper_and_leaves_nothing_if_its_holder_is_killed(site, sandbox, image):
    first, second = sandbox.gate(), sandbox.gate()
    mount = f"--mount={sandbox.root}"
    job = site.submit(image, mount, "-c", f"{first.wait}; greet >greeting")
    job.wait_to_start()  # until then, its parent may be the fork that enters the container
    processes.end(first.reached().parent())
    eventually(lambda: "was killed" in site.node.agent.log)
    first.open()
    assert job.wait().reason == "lost"
    assert (sandbox.work / "greeting").read_text() == "hello from one\n"
    eventually(lambda: not site.machine.helpers())

    job = site.submit(image, mount, "-c", second.command)
    second.reached()
    processes.end(*processes.descendants("image-holder"))
    second.open()
    job.wait()
    eventually(lambda: not site.machine.helpers())
    assert list(site.node.home.glob("images/*/*/work/*"))
    site.output(site.submit(image, "true"))


def _cgroup(process: psutil.Process):
    return Path(f"/proc/{process.pid}/cgroup").read_text().splitlines()[-1]
