"""What sacctmgr and sshare list. taskq has no associations: sbatch itself judges an account.

Clients such as Snakemake look for theirs before they submit. They go on if none is listed, and
stop if the command is missing or fails.
"""

from taskq_cli.slurm.errors import Failure, say
from taskq_cli.slurm.getopt import Given

_NONE = "taskq has no associations"


def list_none(given: Given) -> int:
    """A header would promise a person more than there is."""
    if "noheader" not in given:
        raise unsupported("a table")
    say(f"{_NONE}; sbatch itself judges --account")
    return 0


def unsupported(what: str) -> Failure:
    return Failure(f"{what} is not supported, since {_NONE}; see `taskq usage`")
