"""What squeue, sacct, sinfo and scontrol do alike with their options."""

import sys
import time
from collections.abc import Callable, Mapping

from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.finding import split_list
from taskq_cli.slurm.getopt import Given
from taskq_protocol.slurm.allocations import CLUSTER


def refuse(given: Given, advice: Mapping[str, str]) -> None:
    for name, _ in given.pairs:
        if name in advice:
            raise Failure(f"--{name} is not supported by taskq; {advice[name]}")


def listed(given: Given, name: str) -> list[str]:
    return split_list(given.get(name) or "")


def all_listed(given: Given, name: str) -> list[str]:
    """For sacct, where an option that is repeated adds to its list."""
    return split_list(",".join(given.every(name)))


def is_our_cluster(name: str) -> bool:
    return name.lower() in (CLUSTER, "all", "-1")


def check_clusters(given: Given) -> None:
    for name in listed(given, "clusters"):
        if not is_our_cluster(name):
            raise Failure(f"No cluster '{name}' known by database. This one is '{CLUSTER}'.")


def repeat(given: Given, report: Callable[[], None], *, dated: bool) -> None:
    """Once, or as --iterate says."""
    written = given.get("iterate")
    if written is not None and not (written.isdecimal() and 0 < float(written) < 2**31):
        raise Failure(f"--iterate={written}")
    check_clusters(given)
    while True:
        if (dated or written) and "noheader" not in given:
            print(time.ctime())
        if "clusters" in given and "noheader" not in given:
            print(f"CLUSTER: {CLUSTER}")
        report()
        if written is None:
            return
        print()
        sys.stdout.flush()
        time.sleep(int(written))
