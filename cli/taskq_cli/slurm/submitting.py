"""What sbatch, salloc and srun share when they make a job: its options, and its refusals."""

from collections.abc import Iterator
from contextlib import contextmanager

from taskq import Refused
from taskq.submit.slurm.refusals import NO_SUCH_NODES, Malformed, Unmet
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.getopt import Given
from taskq_protocol.slurm.known_options import FLAGS, KNOWN, SHORT, TAKE_VALUE, full_name
from taskq_protocol.slurm.sbatch import Sbatch, set_option

_LETTERS = {name: f"{letter}," for letter, name in SHORT.items()}
_TOO_LONG = "Requested time limit is invalid (missing or exceeds some limit)"
_ABOUT_NODES = ("no node ", "it needs ")


def _declared(name: str) -> str:
    value = "" if name in FLAGS else "=" if name in TAKE_VALUE else "=?"
    return f"{_LETTERS.get(name, '')}{name}{value}"


# For `getopt.Options`.
DECLARED = " ".join(map(_declared, sorted(KNOWN)))


def sbatch_options(given: Given) -> Sbatch:
    options: Sbatch = {}
    for name, value in given.pairs:
        set_option(options, full_name(name), "true" if value is None else value)
    return options


@contextmanager
def slurms_errors(failed: str = "Batch job submission failed") -> Iterator[None]:
    """Tools look for Slurm's words, so those come last, after taskq's own reason."""
    try:
        yield
    except Malformed as error:
        raise Failure(error.slurms_words, code=error.exit_code) from None
    except Unmet as error:
        raise Failure(str(error), f"{failed}: {error.slurms_words}") from None
    except Refused as error:
        if error.message.startswith(_ABOUT_NODES):  # its hint would name taskq's options
            raise Failure(error.message, f"{failed}: {NO_SUCH_NODES}") from None
        if error.message.startswith("the time limit of "):
            raise Failure(error.message, f"{failed}: {_TOO_LONG}") from None
        if error.message.startswith("bad dependency"):
            raise Failure(error.message, f"{failed}: Job dependency problem") from None
        raise Failure(f"{failed}: {error}") from None
