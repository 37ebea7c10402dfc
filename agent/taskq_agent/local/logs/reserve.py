"""The space that logs leave free on a disk that also holds the spool or the ledger.

A long log stops at the reserve. Short ones may go on to a floor below that, so that one job
which prints without end costs no other its log. Below the floor, the node starts no job.
"""

import errno
import os

_MOST_BYTES = 256 << 20


def room_for_log(descriptor: int, size: int, wanted: int, *, after_a_cut: bool) -> int:
    """How much may be written before asking again, which is little, since others write too."""
    disk = os.fstatvfs(descriptor)
    if not disk.f_blocks:  # it has no size to speak of
        return wanted
    kept = reserve = _reserve(disk)
    if size <= reserve // 16:
        kept = _floor(disk)
    if after_a_cut:  # or the log would stop and go on with every block that is freed
        kept += kept // 2
    return min(_free(disk) - kept, max(wanted, reserve // 64))


def check_room(descriptor: int, *, guarded: bool) -> None:
    """Raises OSError if a log that is begun beside this file would be cut at once."""
    try:
        disk = os.fstatvfs(descriptor)
    except OSError:
        return
    if disk.f_blocks and _free(disk) <= (_floor(disk) + disk.f_frsize if guarded else 0):
        why = os.strerror(errno.ENOSPC)
        if _free(disk):
            why += " beyond what is kept for taskq's state"
        raise OSError(errno.ENOSPC, why)


def _free(disk: os.statvfs_result) -> int:
    return disk.f_bavail * disk.f_frsize


def _reserve(disk: os.statvfs_result) -> int:
    return min(disk.f_blocks * disk.f_frsize // 3, _MOST_BYTES)


def _floor(disk: os.statvfs_result) -> int:
    return _reserve(disk) // 4
