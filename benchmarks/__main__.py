"""Runs the parts that are named, or all of them, and prints each as a Markdown table."""

import os
import platform
import sys
import traceback
from importlib import import_module

from benchmarks.measuring import seconds

PARTS = (
    "throughput",
    "overhead",
    "isolation",
    "commands",
    "starts",
    "backlog",
    "shapes",
    "fleet",
    "graphs",
    "rounds",
    "footprint",
    "calls",
    "fetch",
    "uploads",
    "logs",
    "polling",
    "standby",
)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"error: there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}"
    print(f"{machine}, Python {platform.python_version()}, load {os.getloadavg()[0]:.2f}")
    failed = [name for name in names or PARTS if not _run(name)]
    if failed:
        sys.exit(f"error: these parts failed: {', '.join(failed)}")


def _run(name: str) -> bool:
    """A part that fails must not cost the long run its others."""
    print(f"\n## {name}\n", flush=True)
    try:
        taken = seconds(import_module(f"benchmarks.{name}").run)
    except Exception:
        traceback.print_exc()
        return False
    print(f"This part took {taken:.0f} s.", flush=True)
    return True


main(sys.argv[1:])
