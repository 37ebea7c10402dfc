"""A snapshot that exists: copying it for a job that is resubmitted, and telling it of an update.

A copy is the new job's own, so either job can be pruned without the other.
"""

import os
import shutil
from collections.abc import Iterable

from msgspec.structs import replace

from taskq.snapshot import store
from taskq.text import local_text, wire_text
from taskq_protocol.errors import InvalidInput
from taskq_protocol.host import snapshots
from taskq_protocol.messages.amendments import HOOK, is_hooked
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import Dependency, JobSpec


def with_copy(request: Submit) -> Submit:
    spec = request.spec
    old, cwd = _folder(spec), os.path.realpath(local_text(spec.cwd))
    check_copy(spec)
    folder = None
    try:
        _copy(old, folder := store.new_folder(_root(old)))
        store.write_file(f"{folder}/earlier", _earlier(request.dependencies))
        snapshots.record(folder)
        note_output(folder, spec.cwd, spec.output)
    except BaseException as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise InvalidInput(f"the job's snapshot cannot be copied: {error}") from None
        raise
    relative = wire_text("the snapshot", os.path.relpath(folder, cwd))
    if is_hooked(spec):
        spec = replace(spec, env=spec.env | {HOOK: f"{relative}/hook/start.bash"})
    else:
        spec = replace(spec, command=(f"{relative}/run", *spec.command[1:]))
    return replace(
        request, spec=replace(spec, snapshot=wire_text("the snapshot", f"{folder}/tree"))
    )


def check_copy(spec: JobSpec) -> None:
    old, cwd = _folder(spec), os.path.realpath(local_text(spec.cwd))
    root = _root(old)
    if not os.path.isdir(f"{old}/tree"):
        raise InvalidInput(
            f"the job's snapshot is not at {old}", "--snapshot takes one of the code as it is now"
        )
    if os.path.commonpath([cwd, root]) != root:
        raise InvalidInput(
            f"--cwd is outside {root}, of which the job has a snapshot",
            "add --snapshot for a new one, or --unset snapshot",
        )


def note_changes(spec: JobSpec, output: str | None, dependencies: list[Dependency]) -> None:
    """Among its notes, since a file of the snapshot itself is never deleted once it has changed."""
    folder = _folder(spec)
    try:
        note_output(folder, spec.cwd, output)
        if dependencies:
            with open(f"{folder}/{snapshots.NOTES}/earlier", "ab") as file:
                file.write(_earlier(dependencies))
    except OSError as error:
        raise InvalidInput(
            f"the job's snapshot must be told of that, but {error.filename}: {error.strerror}",
            "give this command where the job was submitted",
        ) from None


def _copy(old: str, new: str) -> None:
    """Of its notes, only that files were written: those are still outputs."""

    def left_out(parent: str, names: list[str]) -> Iterable[str]:
        if parent == old:
            return ("earlier", snapshots.MANIFEST)
        if parent == f"{old}/{snapshots.NOTES}":
            return ("began", "earlier")
        is_notes = os.path.dirname(parent) == f"{old}/{snapshots.NOTES}"
        return names if is_notes and not parent.endswith("/written") else ("__pycache__",)

    shutil.copytree(old, new, True, left_out, store.copy_file, dirs_exist_ok=True)


def note_output(folder: str, cwd: str, output: str | None) -> None:
    """The agent writes a job's `--output`, where no hook sees it."""
    if output:
        log = os.path.realpath(os.path.join(local_text(cwd), local_text(output)))
        with open(f"{folder}/{snapshots.NOTES}/written/log", "ab") as notes:
            notes.write(os.fsencode(f"{os.path.relpath(log, _root(folder))}\0"))


def _earlier(dependencies: list[Dependency]) -> bytes:
    numbers = {dependency.id.partition("_")[0] for dependency in dependencies if dependency.id}
    return "".join(f"{number}\n" for number in numbers).encode()


def _folder(spec: JobSpec) -> str:
    return os.path.dirname(local_text(str(spec.snapshot)))


def _root(folder: str) -> str:
    return os.path.dirname(os.path.dirname(folder))
