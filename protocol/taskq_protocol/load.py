"""The last hour's load of every GPU, at one byte a sample."""

from msgspec import Struct

STEP_SECONDS = 30
SAMPLES = 120

# A sample is the load in percent, or UNMEASURED, plus HELD if a job had the GPU.
UNMEASURED = 126
ABSENT = 127  # its node was unreachable, or the broker was not running
HELD = 128


class ShowLoad(Struct, tag=True):
    """Answered with a LoadHistory."""


class LoadHistory(Struct, kw_only=True):
    step_seconds: float
    nodes: dict[str, dict[str, bytes]]  # by name and UUID; equally long, and the oldest first


def percent(sample: int) -> int | None:
    load = sample & ~HELD
    return load if load <= 100 else None
