"""Results on stdout that need no drawing: JSON, and the bytes of a log."""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from taskq.text import printable


def to_json(value: object, *, one_line: bool = False) -> str:
    # Unlike msgspec's encoder, this one can spell a byte that is not UTF-8: as \udcXX.
    import json

    plain = msgspec.to_builtins(value, builtin_types=(datetime,))
    return json.dumps(plain, default=timestamp, indent=None if one_line else 2)


def print_json(value: object, *, one_line: bool = False) -> None:
    print(to_json(value, one_line=one_line), flush=True)


def print_result(line: str, *, flush: bool = False) -> None:
    print(printable(line), flush=flush)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def write_log(pieces: Iterable[bytes]) -> bool:
    """Copies a log to stdout as it arrives, and says whether it held anything."""
    written = False
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
        written = True
    return written
