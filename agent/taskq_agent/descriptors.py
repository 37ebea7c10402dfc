"""Reading and writing by descriptor. Keepers use this too."""

import os

PIPE_BYTES = 1 << 20  # no pipe holds more


def write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]


def last_text(descriptor: int, most_bytes: int) -> str:
    """The end of a file that another process writes to."""
    start = max(0, os.fstat(descriptor).st_size - most_bytes)
    return os.pread(descriptor, most_bytes, start).decode(errors="replace")
