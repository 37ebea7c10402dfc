"""Taking a snapshot, and making a submission use it."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from taskq.snapshot import git, store
from taskq.snapshot.reusing import check_copy, note_output, with_copy
from taskq.snapshot.selecting import STORE, Code, open_real
from taskq.text import local_text, wire_text
from taskq_protocol.errors import InvalidInput, OutcomeUnknown, TaskqError
from taskq_protocol.host import snapshots
from taskq_protocol.messages.amendments import HOOK, USERS_HOOK
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import JobSpec

_BASH = "/bin/bash"
# A job that has a snapshot passes these on to one that it submits.
_HOOK_ENTRY = re.compile(r".*/\.taskq[^/]*/[^/]+/hook(/bin)?")


@contextmanager
def snapshotted(request: Submit, unqueued: Iterable[Submit] = ()) -> Iterator[Submit]:
    """The request with a new snapshot, or a copy of its own. That goes if it is surely not queued.

    `unqueued` are jobs that it depends on, and that have no ids yet.
    """
    request = with_copy(request) if request.spec.snapshot else _with_snapshot(request, unqueued)
    try:
        yield request
    except TaskqError as error:
        if not isinstance(error, OutcomeUnknown):
            snapshots.discard(os.path.dirname(local_text(str(request.spec.snapshot))))
        raise


def as_if_snapshotted(request: Submit) -> Submit:
    """For a dry run. It reads what a snapshot would, and writes nothing."""
    if request.spec.snapshot:
        check_copy(request.spec)
        return request
    _refuse_from_away(request)
    root = _work_tree(os.path.realpath(local_text(request.spec.cwd)))
    folder = os.path.join(root, STORE)
    if not (os.access(root, os.W_OK) or os.access(folder, os.W_OK)):
        raise InvalidInput(f"--snapshot: {folder} cannot be written")
    try:
        for name in Code.of(root).files:
            open_real(f"{root}/{name}").close()
        commit, is_dirty = git.commit(root), git.is_dirty(root)
    except OSError as error:
        raise _refusal(error) from None
    spec = replace(
        request.spec, snapshot=_wire(folder), snapshot_commit=commit, snapshot_dirty=is_dirty
    )
    return replace(request, spec=spec)


def _refuse_from_away(request: Submit) -> None:
    if request.spec.away_home:
        raise InvalidInput(
            "--snapshot freezes code where it is, and the nodes do not share this home folder",
            "use --upload",
        )


def _work_tree(cwd: str) -> str:
    root = git.work_tree(cwd)
    if ":" in root:
        raise InvalidInput(f"--snapshot: {root} has a colon in it, which PYTHONPATH cannot hold")
    if not os.path.exists(_BASH):
        raise InvalidInput(f"--snapshot needs {_BASH}, which is not installed")
    return root


def _refusal(error: OSError) -> InvalidInput:
    return InvalidInput(f"--snapshot: {error.filename}: {error.strerror}")


def _with_snapshot(request: Submit, unqueued: Iterable[Submit]) -> Submit:
    from taskq.snapshot.building import build

    _refuse_from_away(request)
    cwd = os.path.realpath(local_text(request.spec.cwd))
    root = _work_tree(cwd)
    earlier = {each.id.partition("_")[0] for each in request.dependencies if each.id}
    earlier |= {_snapshot_name(job) for job in unqueued}
    folder = None
    try:
        folder = store.new_folder(root)
        code, commit = Code.of(root), git.commit(root)
        spec = replace(
            request.spec,
            snapshot=_wire(f"{folder}/tree"),
            snapshot_commit=commit,
            snapshot_dirty=git.is_dirty(root),
        )
        build(folder, code, commit, earlier)
        spec = _from_the_copy(spec, cwd, code)
        note_output(folder, spec.cwd, spec.output)
        # A relay's --map translates the job's folder, and so whatever is relative to it.
        relative = os.path.relpath(folder, cwd)
        return _hooked(_unhooked(replace(request, spec=spec)), relative, code.base_names())
    except BaseException as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise _refusal(error) from None
        raise


def _from_the_copy(spec: JobSpec, cwd: str, code: Code) -> JobSpec:
    """The snapshot's version of a batch script leads what it starts to the frozen code."""
    if not (spec.batch and spec.batch.from_file):
        return spec
    path = os.path.realpath(os.path.join(cwd, local_text(spec.command[-1 - spec.batch.arguments])))
    is_frozen = os.path.relpath(path, code.root) in code.files
    return replace(spec, batch=replace(spec.batch, script=None)) if is_frozen else spec


def _snapshot_name(job: Submit) -> str:
    return os.path.basename(os.path.dirname(job.spec.snapshot)) if job.spec.snapshot else "none"


def _unhooked(request: Submit) -> Submit:
    variables = dict(request.environment)
    for name in variables.keys() & {"PATH", "PYTHONPATH"}:
        entries = variables[name].split(":")
        variables[name] = ":".join(each for each in entries if not _HOOK_ENTRY.fullmatch(each))
    return replace(request, environment=variables)


def _hooked(request: Submit, folder: str, names: Collection[str]) -> Submit:
    """Shell text keeps its form, `bash -c TEXT`. Any other command gets a launcher in front."""
    from taskq.snapshot.instrumenting import instrument

    spec, array = request.spec, request.array

    def instrumented(text: str) -> str:
        data = text.encode(errors="surrogateescape")
        return _wire(instrument(data, names, array.sweep if array else ()))

    if spec.command[:-1] != (_BASH, "-c"):
        return replace(request, spec=replace(spec, command=(f"{folder}/run", *spec.command)))
    if array and array.variations:
        variations = [
            replace(
                each,
                shell_text=each.shell_text and instrumented(each.shell_text),
                typed_text=each.typed_text or each.shell_text,
            )
            for each in array.variations
        ]
        array = replace(array, variations=variations)
    variables = {HOOK: f"{folder}/hook/start.bash"}
    if own := (request.environment | spec.env).get(HOOK):
        variables[USERS_HOOK] = own
    command = (_BASH, "-c", instrumented(spec.command[-1]))
    typed = spec.typed_text or spec.command[-1] or None
    spec = replace(spec, command=command, typed_text=typed, env=spec.env | variables)
    return replace(request, spec=spec, array=array)


def _wire(text: str | bytes) -> str:
    return wire_text("--snapshot", text)
