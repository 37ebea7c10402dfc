"""The attendant that lists what a job wrote, and sends the files that are wanted of that."""

import os
import stat
import time
from itertools import chain, islice

from msgspec.structs import replace

from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.local.attendants.attendant import attend
from taskq_agent.local.outputs.finding import Search, beside_its_folder, entry_of, failure
from taskq_agent.local.outputs.workplace import Workplace
from taskq_protocol.errors import Refused
from taskq_protocol.messages.fetching import (
    BATCH,
    Asked,
    Clock,
    Entry,
    Listed,
    Look,
    Omission,
    Send,
    Spoilt,
    Whole,
)
from taskq_protocol.wire.streams import PIECE_BYTES, Stream

_CHANGED = Spoilt("it changed while it was read")


def main(_arguments: list[str]) -> None:
    attend(_serve)


def _serve(stream: Stream, assignment: Assignment) -> None:
    if assignment.attend.folder is None:
        raise Refused("the broker is an older taskq", "upgrade it")
    place = Workplace(assignment.attend.folder, assignment.copy, assignment.node)
    while request := stream.receive(Look | Send):
        if isinstance(request, Look):
            _list(stream, place, request.paths)
        else:
            _send_all(stream, place, request)


def _list(stream: Stream, place: Workplace, paths: list[Asked]) -> None:
    stream.send(Clock(time.time_ns()))
    if not all(os.path.isabs(each.base) for each in paths):
        place.require_its_folder()
    searches = [Search(place, asked, number) for number, asked in enumerate(paths)]
    found = chain(*searches, beside_its_folder(place) if paths == [Asked()] else ())
    while batch := list(islice(found, BATCH)):
        entries = [each for each in batch if isinstance(each, Entry)]
        stream.send(Listed(entries, [each for each in batch if isinstance(each, Omission)]))
    stream.send(Listed([], [], [number for number, it in enumerate(searches) if it.has_found]))


def _send_all(stream: Stream, place: Workplace, request: Send) -> None:
    bases, offset = [place.base_of(asked) for asked in request.paths], request.offset
    for listed in request.files:
        try:
            last = _send(stream, os.path.join(bases[listed.asked], listed.name), listed, offset)
        except OSError as error:
            last = Spoilt(failure(listed.name, error).reason)
        stream.send(last)
        offset = 0


def _send(stream: Stream, path: bytes, listed: Entry, offset: int) -> Whole | Spoilt:
    """All but its last piece, which goes with the word that it is whole."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        before = os.fstat(descriptor)
        entry = entry_of(listed.asked, listed.name, "file", before)
        is_as_listed = entry == replace(listed, is_as_uploaded=False)
        if not stat.S_ISREG(before.st_mode) or (offset and not is_as_listed):
            return _CHANGED
        while True:
            # A byte more shows a file that is longer than its size says, as from a stale cache.
            piece = os.pread(descriptor, min(PIECE_BYTES, entry.size - offset + 1), offset)
            offset += len(piece)
            now = os.fstat(descriptor)
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                return _CHANGED
            if offset == entry.size:
                return Whole(listed if is_as_listed else entry, piece)
            if not piece or offset > entry.size:
                return _CHANGED
            stream.write(piece)
    finally:
        os.close(descriptor)
