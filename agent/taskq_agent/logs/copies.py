"""What keeps a log the job's own when `--output` puts it in a file that others may write.

taskq keeps a copy, and reads that. Without one, it reads the file only if it is still the same.
"""

from binascii import crc32
from collections.abc import Callable

COPY_BYTES = 64 << 20  # a larger log is often sent elsewhere because it would not fit here
CHECKED_BYTES = 4096

Read = Callable[[int, int], bytes]  # so many bytes, from this offset


def checksum(start: int, end: int, read: Read) -> int:
    count = min(end - start, CHECKED_BYTES)
    return crc32(read(count, end - count) if count > 0 else b"")
