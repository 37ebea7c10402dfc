"""The PATHs that a user gives, as a node is asked for them."""

import os
from collections.abc import Iterable

from taskq.bounded import at_most
from taskq.text import OsText, wire_text
from taskq.values import one_or_many
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.fetching import PATH_BYTES, Asked
from taskq_protocol.values.file_patterns import is_wild, parts_of
from taskq_protocol.values.paths import is_within

Paths = OsText | Iterable[OsText] | None


def read_paths(paths: Paths) -> list[str]:
    if paths is None:
        return []
    given, hint = one_or_many(paths), "name their folder, or a pattern in quotes"
    texts = [wire_text("PATH", it) for it in at_most(limits.FETCH_PATHS, given, "paths", hint)]
    if "" in texts:
        raise InvalidInput("a PATH is empty", "leave it out to fetch all that the job wrote")
    return list(dict.fromkeys(texts))


def asked_for(text: str, cwd: str, upload: str | None = None) -> Asked:
    """One outside the job's folder comes under its last name, or the last before a wildcard."""
    path, folder = (os.path.normpath(_at_home(each)) for each in (text, cwd))
    root = upload if upload and is_within(folder, upload) else folder
    if os.path.isabs(path) and is_within(path, root):
        path = os.path.relpath(path, folder)
    data = b"" if path == "." else path.encode(errors="surrogateescape")
    if len(data) > PATH_BYTES:
        raise InvalidInput(f"a PATH has at most {PATH_BYTES:,} bytes")
    parts = parts_of(data)
    if not parts or parts[0] not in (b"", b".."):
        return Asked(pattern=data)
    plain = next((at for at, part in enumerate(parts) if is_wild(part)), len(parts))
    cut = plain if parts[plain - 1] in (b"", b"..") else plain - 1
    return Asked(b"/".join(parts[:cut]) or b"/", b"/".join(parts[cut:]))


def _at_home(path: str) -> str:
    return os.path.expanduser(path) if path.partition("/")[0] == "~" else path
