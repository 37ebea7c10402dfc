"""Telling a node's state from a copy of it, such as every machine made from one image has.

An agent on a copy would take the first one's jobs for lost, and start those sent to it.
"""

from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from taskq_protocol.errors import ConfigError

_MARK = "place"
# The first is a VM's own, but only root may read it. The second is often copied with the image.
_MACHINE_IDS = ("/sys/class/dmi/id/product_uuid", "/etc/machine-id")


def mark_place(folder: Path) -> None:
    """Leaves a mark that fits only the machine and the inode that it is written to."""
    with suppress(OSError), open(folder / _MARK, "a") as mark:  # a full disk can wait
        if not mark.tell():
            mark.write(place_of(folder / _MARK))


def refuse_a_copy(folder: Path) -> None:
    mark = folder / _MARK
    with suppress(OSError):
        if mark.read_bytes() not in (b"", place_of(mark).encode()):
            raise ConfigError(
                f"{folder} is a copy of a node's state, from another machine or folder",
                "delete it, and start or join with a --name of this node's own; "
                f"or, if the node has moved here and its old agent is gone, delete only {mark}",
            )


def place_of(path: Path, boot_id: str = "") -> str:
    place = f"{_machine_id().hex()} {path.stat().st_ino} {boot_id}"
    return blake2b(place.encode(), digest_size=12).hexdigest()


def _machine_id() -> bytes:
    for path in _MACHINE_IDS:
        with suppress(OSError):
            return Path(path).read_bytes()
    return b""
