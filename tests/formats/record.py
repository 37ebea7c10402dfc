"""Records what this version stores, for later ones to open: `python -m tests.formats.record`.

Run it as root, last thing before a release, and never edit what it wrote. Until then, `--again`
replaces this version's recording. The keys in it guard nothing.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.formats import fields, record_lab, record_relays
from tests.formats.recordings import FOLDER, NEWEST, write_json
from tests.harness import gpus, postgresql, processes
from tests.harness.sandbox import Sandbox

_ROOT = Path("/srv")
# In namespaces of its own, so that no name or path of this machine is recorded.
_DISGUISE = f"""
    cd "$1"; mkdir -m 755 srv
    echo 00000000-0000-4000-8000-000000000000 >boot_id
    echo 127.0.0.1 localhost lab >hosts
    hostname lab
    mount --bind boot_id /proc/sys/kernel/random/boot_id
    mount --bind hosts /etc/hosts
    mount --bind srv {_ROOT}
    cd "$2"; exec "$3" -m tests.formats.record --into "$1/recording"
"""
_SCENES = {
    "lab": record_lab.on_sqlite,
    "heads": record_lab.on_postgresql,
    "relayed": record_relays.record,
}


def record(target):
    processes.adopt_orphans()
    tools = _ROOT / "tools"
    tools.mkdir()
    for name, scene in _SCENES.items():
        (_ROOT / name).mkdir()
        (target / name).mkdir(parents=True)
        sandbox = Sandbox(_ROOT / name, tools)
        with pytest.MonkeyPatch.context() as monkeypatch:
            sandbox.enter(monkeypatch)
            gpus.hide_real_driver(tools, monkeypatch)
            try:
                scene(sandbox, monkeypatch, target / name)
            finally:
                sandbox.close()
    write_json(target / "fields.json", fields.describe())


def record_in_disguise():
    checkout = FOLDER.parents[1]
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "POSTGRESQL_TEST_BIN": postgresql.programs()}
    with tempfile.TemporaryDirectory() as folder:
        script = ["sh", "-ec", _DISGUISE, "-", folder, checkout, sys.executable]
        subprocess.run(["unshare", "--mount", "--uts", *script], env=env, umask=0o022, check=True)
        recording = Path(folder, "recording")
        _refuse_any_mention(recording, checkout, sys.prefix, folder)
        if NEWEST.exists():
            shutil.rmtree(NEWEST)
        shutil.copytree(recording, NEWEST)


def _refuse_any_mention(recording, *paths):
    spellings = [it for path in paths for it in (str(path), os.fsencode(path).hex())]
    for file in filter(Path.is_file, recording.rglob("*")):
        if found := re.search("|".join(map(re.escape, spellings)), file.read_text("latin-1"), re.I):
            sys.exit(f"{file.relative_to(recording)} names a path of this machine: {found[0]}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--into", target]:
            record(Path(target))
        case [] if NEWEST.exists():
            sys.exit(
                f"{NEWEST.name} is recorded: raise the version, or if it is unreleased, --again"
            )
        case [] | ["--again"]:
            record_in_disguise()
        case _:
            sys.exit(__doc__)
