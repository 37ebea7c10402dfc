"""What this head tells the others of itself."""

import hashlib
from contextlib import suppress
from pathlib import Path

from taskq_broker.model.heads import HeadRecord
from taskq_protocol import __version__
from taskq_protocol.host.home import Home, host_name


def own_record(home: Home, address: str | None, standby_key: str) -> HeadRecord:
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    place = hashlib.sha256(repr((machine, host_name(), home.state)).encode()).hexdigest()[:16]
    name = host_name().encode(errors="replace").decode()
    return HeadRecord(
        name=name, place=place, address=address, standby_key=standby_key, version=__version__
    )
