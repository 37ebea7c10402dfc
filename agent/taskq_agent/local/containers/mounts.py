"""What a container sees of its node's files. Part of the keeper process."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from taskq_agent.local.containers.plan import Plan
from taskq_agent.local.programs import LaunchFailure
from taskq_protocol.values.images import Mount
from taskq_protocol.values.job_variables import RESULT
from taskq_protocol.values.paths import is_within

_SCRATCH = ("/tmp", "/var/tmp")
_FOR_DATA = ("/", "/home", "/media", "/mnt", "/srv")
_MOST_LINKS = 40
_FOLDER_VARIABLES = ("HOME", "TMPDIR", "TMP", "TEMP", "TORCHINDUCTOR_CACHE_DIR")
# The node's would hide the image's programs. System accounts have such homes.
_THE_IMAGES_OWN = {
    "/",
    *(f"/{name}" for name in ("etc", "opt", "usr", "usr/local", "var")),
    *(
        f"{prefix}/{name}"
        for prefix in ("", "/usr", "/usr/local")
        for name in ("bin", "sbin", "lib", "lib64")
    ),
}


def mounts_of(plan: Plan, variables: Mapping[str, str]) -> list[Mount]:
    """Outer ones first. The user's own win over those that every job gets."""
    given = [Mount.parse(each) for each in plan.mounts]
    for mount in given:
        try:
            os.stat(mount.source)
        except OSError as error:
            raise LaunchFailure.of(error, f"--mount {mount.source}", "unfit") from None
    with suppress(KeyError, OSError):  # PyTorch could not make it in an image that is read-only
        os.mkdir(variables["TORCHINDUCTOR_CACHE_DIR"], 0o700)
    work_tree = plan.snapshot and plan.snapshot.rsplit("/", 3)[0]
    wanted = [plan.folder, work_tree, plan.snapshot, *map(variables.get, _FOLDER_VARIABLES)]
    wanted.append(os.path.dirname(variables.get(RESULT, "")))
    folders = {os.path.normpath(it) for it in (*wanted, *_SCRATCH) if it and it.startswith("/")}
    mounts = list(given)
    for folder in sorted(filter(os.path.isdir, folders), key=len):
        if any(is_within(folder, each.target) for each in given if each.source != each.target):
            continue
        real = os.path.realpath(folder)
        for target in (real, *_spellings(folder)) if real not in _THE_IMAGES_OWN else ():
            if not _is_there(target, mounts):
                mounts.append(Mount(real, target))
    return sorted(mounts, key=lambda each: len(each.target))


def _spellings(folder: str) -> Iterator[str]:
    """With one more of its symbolic links followed each time. The container follows them too."""
    path = Path(folder)
    for _ in range(_MOST_LINKS):
        yield str(path)
        link = next(filter(Path.is_symlink, [*reversed(path.parents), path]), None)
        if link is None:
            return
        path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
        if os.path.realpath(path) != os.path.realpath(folder):
            return


def _is_there(folder: str, mounts: list[Mount]) -> bool:
    """One that is only within a read-only mount must still become writable."""
    covering = [each for each in mounts if is_within(folder, each.target)]
    nearest = max(covering, key=lambda each: len(each.target), default=None)
    if nearest is None:
        return False
    return nearest.target == folder or not nearest.read_only or os.path.realpath(folder) != folder


def seal_surroundings(mounts: list[Mount]) -> None:
    """Within a container, takes the right to write from folders that only look like the node's.

    Or a job would save its results in ../out or /data, and lose them with the container.
    """
    image = _mount_id("/")
    for folder in {*_FOR_DATA, *(str(it) for each in mounts for it in Path(each.target).parents)}:
        with suppress(OSError):
            if _mount_id(folder) == image:
                os.chmod(folder, os.stat(folder).st_mode & 0o7555)


def _mount_id(path: str) -> str:
    """A device's number would not do: the image may be on the same disk as a mount."""
    descriptor = os.open(path, os.O_PATH)
    try:
        return Path(f"/proc/self/fdinfo/{descriptor}").read_text().split("mnt_id:")[1].split()[0]
    finally:
        os.close(descriptor)


def mount_option(mount: Mount, *more: str) -> str:
    """Both runtimes read it as a line of CSV."""
    paths = (f"source={mount.source}", f"destination={mount.target}")
    quoted = ('"{}"'.format(each.replace('"', '""')) for each in paths)
    return ",".join(["--mount=type=bind", *quoted, *["ro"] * mount.read_only, *more])
