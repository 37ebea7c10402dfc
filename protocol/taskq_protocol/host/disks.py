"""Whether a daemon's folder has room, for `taskq doctor`."""

import os
from pathlib import Path

from taskq_protocol.messages.checkups import Finding
from taskq_protocol.values.units import MIB, format_size

_FULL_BYTES = 64 * MIB
_LOW_BYTES = 1024 * MIB


def disk_finding(what: str, folder: Path, remedy: str) -> Finding:
    """Of a folder that does not exist yet, it looks at the one in which that will be made."""
    subject = f"{what} ({folder})"
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    try:
        disk = os.statvfs(existing)
    except OSError as error:
        return Finding("disk", "fault", f"{subject}: {error.strerror}", "check its mount")
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK):
        return Finding("disk", "fault", f"{subject} cannot be written", "check its mount and owner")
    if disk.f_files and not disk.f_favail:
        return Finding("disk", "fault", f"{subject} has no inodes left", remedy)
    free = disk.f_bavail * disk.f_frsize
    message = f"{format_size(free)} free for {subject}"
    if free >= _LOW_BYTES:
        return Finding("disk", "ok", message)
    return Finding("disk", "fault" if free < _FULL_BYTES else "warning", f"only {message}", remedy)
