"""What git knows of a work tree."""

import os
import re
import shutil
import subprocess
from contextlib import suppress

from taskq_protocol.errors import InvalidInput

_UNLIKELY_NAME = "taskq-would-this-be-ignored"
# Git sets these for its hooks, and they would turn every command on the hook's repository.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def work_tree(folder: str) -> str:
    return _git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")


def ignored(root: str) -> set[str]:
    """The paths that git ignores, with a folder standing for all that is in it."""
    listing = _git(
        root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    return {os.path.join(root, name.rstrip("/")) for name in listing.split("\0") if name}


def ignores_contents(root: str, folder: str) -> bool:
    """Whether a new file in `folder` would be ignored, as under `data/*`."""
    probe = os.path.join(os.path.relpath(folder, root), _UNLIKELY_NAME)
    return bool(_git(root, "check-ignore", "--", f"./{probe}", may_fail=True))


def pin_commit(root: str, copy: str, linked: list[str]) -> None:
    """Makes `copy` a repository at today's commit, so that a job can record what it ran."""
    head = _git(root, "rev-parse", "--verify", "--quiet", "HEAD", may_fail=True)
    if not head:
        return
    objects, index = (
        os.path.join(root, _git(root, "rev-parse", "--git-path", name).removesuffix("\n"))
        for name in ("objects", "index")
    )
    repository = os.path.join(copy, ".git")
    for folder in ("refs", "info", "objects/info"):
        os.makedirs(os.path.join(repository, folder))
    links = [os.path.relpath(path, root) for path in linked]
    files = {
        "HEAD": head,
        "objects/info/alternates": objects + "\n",
        "info/exclude": "".join(map(_pattern_for, links)),  # `data/` does not match a link
    }
    for name, text in files.items():
        with open(os.path.join(repository, name), "wb") as file:
            file.write(os.fsencode(text))
    with suppress(FileNotFoundError):
        shutil.copyfile(index, os.path.join(repository, "index"))
    # A placeholder behind a link would look deleted, and a clean commit dirty.
    folders = tuple(link + "/" for link in links)
    if hidden := [
        name for name in _git(root, "ls-files", "-z").split("\0") if name.startswith(folders)
    ]:
        _git(copy, "update-index", "--skip-worktree", "--", *hidden, may_fail=True)


def _pattern_for(path: str) -> str:
    escaped = re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")
    return f"/{escaped}\n"


def _git(folder: str, *arguments: str, may_fail: bool = False) -> str:
    try:
        result = subprocess.run(
            ["git", "-C", folder, *arguments],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name not in _REDIRECTIONS},
        )
    except FileNotFoundError:
        raise InvalidInput("--snapshot needs git, which is not installed") from None
    if result.returncode and not may_fail:
        why = os.fsdecode(result.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise InvalidInput(
            f"--snapshot needs a git work tree at {folder}: {why}", "run `git init` in the project"
        )
    return os.fsdecode(result.stdout)
