"""Filling a snapshot's folder. `hook/` reads all of this when the job runs.

tree/      the frozen files, and a repository at the commit
scripts/   the shell scripts among them, instrumented
hook/      what leads the job to them
run        the launcher in front of the job's command
taken      an empty file, whose time is the snapshot's by the file server's clock
names      the base names of the frozen files and their folders, between slashes
suffixes   the suffixes that every snapshot freezes, between slashes
settings   the frozen files that are settings, each followed by a NUL
results    those of them that a compiled Python library may save, likewise
texts      the frozen files that are other text, likewise
earlier    the jobs that this one depends on, one a line
notes/     what jobs note as they run
"""

import os
import shlex
import sys
from collections.abc import Iterable
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from taskq.snapshot import git, store
from taskq.snapshot.instrumenting import instrument_script
from taskq.snapshot.selecting import SHELL_SUFFIXES, SUFFIXES, Code, suffix
from taskq_protocol.host import snapshots
from taskq_protocol.host.spawning import own_file
from taskq_protocol.values import scripts

# Not sh, which would drop the functions that the submitter exports.
_RUN = b'#!/bin/bash -p\nset +p\nexec "${0%/*}/hook/frozen" start "$@"\n'
_ASK = """\
#!/bin/sh
[ -x {python} ] && [ -d {package} ] && exec {python} -I -c {program} "$@"
for taskq in {others}; do
    command -v "$taskq" >/dev/null && exec "$taskq" --snapshot-service "$@"
done
exit 127
"""


def build(folder: str, code: Code, commit: str | None, earlier: Iterable[str]) -> None:
    names = code.base_names()
    for name, text in {
        "taken": "",
        "names": f"/{'/'.join(names)}/",
        "suffixes": f"/{'/'.join(SUFFIXES)}/",
        "settings": "".join(f"{name}\0" for name in code.of_kind("setting")),
        "results": "".join(f"{name}\0" for name in code.possible_results()),
        "texts": "".join(f"{name}\0" for name in code.of_kind("text")),
        "earlier": "".join(f"{job}\n" for job in earlier),
    }.items():
        store.write_file(f"{folder}/{name}", os.fsencode(text))
    os.mkdir(copy := f"{folder}/tree")
    for name in code.files:
        store.copy_file(f"{code.root}/{name}", f"{copy}/{name}")
        if script := _shell_text(f"{copy}/{name}"):
            store.write_file(f"{folder}/scripts/{name}", instrument_script(script, names, name))
    if commit:
        git.pin(code.root, commit, copy, code.files)
    _copy_hook(resources.files("taskq.snapshot.hook"), f"{folder}/hook")
    store.write_file(f"{folder}/hook/ask", os.fsencode(_asking_script()), 0o700)
    store.write_file(f"{folder}/run", _RUN, 0o700)
    for name in ("started", "written", "outputs", "watching"):
        os.makedirs(f"{folder}/{snapshots.NOTES}/{name}")
    snapshots.record(folder)


def _shell_text(path: str) -> bytes | None:
    named = suffix(path) in SHELL_SUFFIXES
    if not named and not os.access(path, os.X_OK):
        return None
    text = Path(path).read_bytes()
    if text.startswith(b"#!"):
        return text if scripts.is_shell_script(text) else None
    return text if named or not suffix(path) else None


def _copy_hook(source: Traversable, target: str) -> None:
    for entry in source.iterdir():
        if entry.is_file():
            data = entry.read_bytes()
            mode = 0o700 if data.startswith(b"#!") else 0o600
            store.write_file(f"{target}/{entry.name}", data, mode)
        elif entry.name != "__pycache__":
            _copy_hook(entry, f"{target}/{entry.name}")


def _asking_script() -> str:
    """Runs this very taskq, however it was installed, and none of the job's own modules.

    By the time the job runs it may have been upgraded, or the node may have only a copy of its own.
    """
    path = [entry for entry in sys.path if os.path.isabs(entry) and entry != sys.path[0]]
    path.append(os.path.dirname(str(resources.files("taskq"))))
    program = (
        f"import sys; sys.path[:0] = {path!a}; from taskq.snapshot_service import main; main()"
    )
    return _ASK.format(
        python=shlex.quote(sys.executable),
        package=shlex.quote(f"{path[-1]}/taskq"),
        program=shlex.quote(program),
        others=shlex.join(filter(None, (own_file(), "/opt/taskq/current/bin/taskq", "taskq"))),
    )
