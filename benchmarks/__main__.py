"""Runs the parts that are named, or all of them, and prints each as a Markdown table."""

import os
import platform
import sys
from importlib import import_module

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
    "logs",
    "polling",
    "standby",
)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"error: there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}"
    print(f"{machine}, Python {platform.python_version()}, load {os.getloadavg()[0]:.2f}")
    for name in names or PARTS:
        print(f"\n## {name}\n", flush=True)
        import_module(f"benchmarks.{name}").run()


main(sys.argv[1:])
