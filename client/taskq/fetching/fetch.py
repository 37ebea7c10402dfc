"""One whole fetch, from each node that has some of a job's files."""

import os
import sqlite3
from functools import partial
from itertools import islice

from taskq.connection import Connection
from taskq.fetching.paths import Paths, asked_for, read_paths
from taskq.fetching.receiver import DiskFull, Progress, Receiver
from taskq.fetching.sources import Source, sources_of
from taskq.fetching.transfer import Transfer
from taskq.streams import open_stream
from taskq.text import OsText, local_text
from taskq.values import path
from taskq_protocol.errors import InvalidInput, KeyRefused, Refused, StreamBroken, TaskqError
from taskq_protocol.messages.fetching import Asked, Fetched
from taskq_protocol.values.units import counted

_NAMED = 10


def fetch(
    connection: Connection,
    id: str,
    rank: int,
    paths: Paths,
    to: OsText,
    progress: Progress | None,
) -> Fetched:
    texts, folder = read_paths(paths), _folder(to)
    sources = sources_of(connection, id, rank)
    receiver = Receiver(folder, progress)
    try:
        with receiver:
            _from_each(connection, sources, rank, texts, receiver)
    except DiskFull as error:
        hint = f"make room in {folder}, and {_the_rest(receiver.report)}"
        raise TaskqError(str(error), hint) from None
    except sqlite3.OperationalError as error:
        why = f"cannot keep the list of files in a temporary file: {error}"
        raise TaskqError(why, "set TMPDIR to a folder with room") from None
    except StreamBroken as error:
        raise StreamBroken(error.message, _the_rest(receiver.report)) from None
    _remark(connection, receiver.report)
    return receiver.report


def _folder(to: OsText) -> str:
    if not (given := path("--to", to)):
        raise InvalidInput("--to is empty", "give a folder, or leave it out for this one")
    try:
        folder = os.path.realpath(local_text(given))
    except FileNotFoundError:
        raise InvalidInput("the current folder no longer exists", "give --to") from None
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise InvalidInput(f"--to: {given} is not a folder")
    return folder


def _from_each(
    connection: Connection, sources: list[Source], rank: int, texts: list[str], receiver: Receiver
) -> None:
    """One node that is away does not keep an array's other files from coming."""
    missing, errors = dict(enumerate(texts)), dict[Source, TaskqError]()
    for source in sources:
        paths = [asked_for(text, source.cwd, source.upload) for text in texts] or [Asked()]
        transfer = Transfer(receiver, source, paths)
        try:
            transfer.run(partial(open_stream, connection, source.id, rank, "fetch"))
        except KeyRefused:
            raise
        except (Refused, StreamBroken) as error:
            errors[source] = error
        receiver.settle()
        for number in transfer.found or ():
            missing.pop(number, None)
    if len(errors) == len(sources):
        raise errors[sources[0]]
    failed = receiver.report.failed
    failed |= {source.label: str(error) for source, error in errors.items()}
    if not errors:
        failed |= dict.fromkeys(missing.values(), "the node has no such file")


def _the_rest(report: Fetched) -> str:
    return f"fetch again for the rest; {counted(report.files, 'file')} came whole"


def _remark(connection: Connection, report: Fetched) -> None:
    kept = dict.fromkeys(report.kept, "it is newer here")
    for verb, reasons in (
        ("kept", kept),
        ("skipped", report.skipped),
        ("could not fetch", report.failed),
    ):
        for name, reason in islice(reasons.items(), _NAMED):
            connection.notify(f"{verb} {name}: {reason}")
        if len(reasons) > _NAMED:
            connection.notify(f"{verb} {len(reasons) - _NAMED:,} more")
