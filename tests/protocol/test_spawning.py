import json
import os
import subprocess
import sys

import pytest

from taskq_protocol.host.spawning import own_command

GENERATIONS = """
import json, os, sys
from taskq_protocol.host.spawning import own_command

def main(arguments):
    print(json.dumps(sys.path), flush=True)
    if arguments:
        os.execv(sys.executable, own_command("generations", *arguments[1:]))
"""


def test_every_generation_of_our_processes_imports_from_the_same_places(tmp_path):
    (tmp_path / "generations.py").write_text(GENERATIONS)
    first = "import generations; generations.main(['child', 'grandchild'])"
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", first], env=env).splitlines()
    _, child, grandchild = map(json.loads, lines)
    assert child == grandchild
    assert child[0] == str(tmp_path)


ENDING = """
import atexit, gc, sys, threading

class Lasting:
    def __del__(self, write=sys.stdout.write):
        write("freed ")

lasting, collected_during_import = Lasting(), gc.isenabled()

def late():
    threading.main_thread().join()
    print("thread", end=" ")

def main(arguments):
    assert gc.isenabled() and not collected_during_import
    atexit.register(print, "atexit", end=" ")
    threading.Thread(target=late).start()
    exec(arguments[0])
"""


@pytest.mark.parametrize(
    ("ending", "status", "said", "at_once"),
    [
        ("pass", 0, "", True),
        ("sys.exit(3)", 3, "", True),
        ("sys.exit('error: no')", 1, "error: no", False),
        ("1 / 0", 1, "ZeroDivisionError", False),
    ],
)
def test_a_process_skips_only_the_freeing_of_its_objects(
    tmp_path, monkeypatch, ending, status, said, at_once
):
    (tmp_path / "ending.py").write_text(ENDING)
    monkeypatch.syspath_prepend(tmp_path)
    done = subprocess.run(own_command("ending", ending), capture_output=True, text=True)
    assert done.returncode == status
    assert said in done.stderr
    assert done.stdout.split()[:2] == ["thread", "atexit"]
    assert not (at_once and "freed" in done.stdout)


CLOSING = """
import os
from taskq_protocol.host.spawning import close_all_but

for number in (7, 8, 9, 900):
    os.dup2(1, number)
ranges, real = [], os.closerange
os.closerange = lambda low, high: (ranges.append(high - low), real(low, high))
close_all_but(8, 1, 2, 8)
print([number for number in range(1000) if os.path.exists(f"/proc/self/fd/{number}")], sum(ranges))
"""


def test_closing_descriptors_keeps_those_named_and_tries_none_past_the_last():
    assert subprocess.check_output([sys.executable, "-c", CLOSING]) == b"[1, 2, 8] 898\n"
