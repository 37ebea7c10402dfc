"""Taking a snapshot, and pointing a submission at it."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources

from msgspec.structs import replace

from taskq.snapshot import git
from taskq.snapshot.copying import STORE, Contents
from taskq.text import wire_text
from taskq_protocol import snapshots
from taskq_protocol.errors import InvalidInput, OutcomeUnknown, TaskqError
from taskq_protocol.requests import Submit


@contextmanager
def snapshotted(request: Submit) -> Iterator[Submit]:
    """The request, run in a new snapshot, which goes again if the job is surely not queued."""
    request = _with_snapshot(request)
    try:
        yield request
    except TaskqError as error:
        if not isinstance(error, OutcomeUnknown):
            snapshots.discard(os.path.dirname(_local(str(request.spec.snapshot))))
        raise


def _with_snapshot(request: Submit) -> Submit:
    """The copy lies in the work tree, since that is the one place that the nodes surely see."""
    spec = request.spec
    cwd = os.path.realpath(_local(spec.cwd))
    root = git.work_tree(cwd)
    if ":" in root:
        raise InvalidInput(f"--snapshot: {root} has a colon in it, which PYTHONPATH cannot hold")
    store = os.path.join(root, STORE)
    folder = os.path.join(store, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
    copy, hook = os.path.join(folder, "tree"), os.path.join(folder, "hook")
    try:
        contents = Contents.of(root)
        os.makedirs(hook)
        with open(os.path.join(store, ".gitignore"), "w") as file:
            file.write("*\n")
        contents.copy_to(copy)
        git.pin_commit(root, copy, contents.shared)
        _write_hook(hook, contents, copy)
        snapshots.record(folder)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise InvalidInput(f"--snapshot: {error.filename}: {error.strerror}") from None
        raise

    moved = _mover(contents, copy)
    variables = {**request.environment, **spec.env}
    paths = {
        name: [moved(each) for each in variables.get(name, "").split(":") if variables.get(name)]
        for name in ("PATH", "PYTHONPATH")
    }
    paths["PYTHONPATH"].insert(0, _wire(hook))
    joined = {name: ":".join(entries) for name, entries in paths.items()}
    changed = {name: value for name, value in joined.items() if value != variables.get(name, "")}
    new_cwd = _wire(copy + cwd[len(root) :])
    return replace(
        request,
        environment={**request.environment, "PWD": new_cwd},
        spec=replace(
            spec,
            snapshot=_wire(copy),
            cwd=new_cwd,
            command=tuple(_moved_argument(word, moved) for word in spec.command),
            output=spec.output and os.path.join(spec.cwd, spec.output),
            env=spec.env | changed,
        ),
    )


def _mover(contents: Contents, copy: str) -> Callable[[str], str]:
    """Turns the absolute path of something that was copied into that of its copy."""
    copied = {*contents.files, *contents.folders}

    def moved(word: str) -> str:
        path = _local(word)
        if os.path.isabs(path):
            # A link itself is not followed: an ignored .venv/bin/python must stay what it is.
            parent, name = os.path.split(path.rstrip("/"))
            path = os.path.join(os.path.realpath(parent), name)
        return _wire(copy + path[len(contents.root) :]) if path in copied else word

    return moved


def _moved_argument(word: str, moved: Callable[[str], str]) -> str:
    if option := re.fullmatch(r"([\w.+-]+=)(/.*)", word):
        return option[1] + moved(option[2])
    return moved(word)


def _write_hook(hook: str, contents: Contents, copy: str) -> None:
    source = resources.files("taskq.snapshot").joinpath("hook.py").read_bytes()
    with open(os.path.join(hook, "sitecustomize.py"), "wb") as file:
        file.write(source)
    shared = [*contents.shared, os.path.join(contents.root, STORE)]
    with open(os.path.join(hook, "snapshot.json"), "w") as settings:
        json.dump({"root": contents.root, "copy": copy, "shared": shared}, settings)


def _local(text: str) -> str:
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _wire(path: str) -> str:
    return wire_text("--snapshot", path)
