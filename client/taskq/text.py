"""Text on its way from the operating system to the wire, and from the wire to a terminal."""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from taskq_protocol.errors import InvalidInput

OsText = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def wire_text(option: str, value: OsText) -> str:
    """The bytes that `value` stands for, decoded as UTF-8 whatever the locale."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise InvalidInput(f"{option} takes text, not {value!r}")
    try:
        data = _os_bytes(os.fspath(value))
    except UnicodeError:
        raise InvalidInput(f"{option} holds a lone surrogate, which is not text") from None
    if b"\0" in data:
        raise InvalidInput(f"{option} holds a NUL byte, which no program can be given")
    return data.decode(errors="surrogateescape")


def _os_bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return os.fsencode(text)
    except UnicodeError:  # a literal in a program that runs in a narrower locale
        return text.encode(errors="surrogateescape")


def local_text(text: str) -> str:
    """What `wire_text` gave, as this process's locale spells it for the operating system."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def byte_length(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def lines(pieces: Iterable[bytes]) -> Iterator[str]:
    """Lines with their endings. A lone carriage return ends one too, as progress bars use it."""
    unfinished: list[str] = []
    held = ""  # a final carriage return may be half of a CRLF
    for piece in codecs.iterdecode(pieces, "utf-8", errors="replace"):
        text, held = held + piece.removesuffix("\r"), "\r" * piece.endswith("\r")
        start = 0
        for ending in re.finditer(r"\r\n?|\n", text):
            yield "".join([*unfinished, text[start : ending.end()]])
            unfinished, start = [], ending.end()
        unfinished.append(text[start:])
    if last := "".join(unfinished) + held:
        yield last


def printable(text: str) -> str:
    """`text` on one line, with control characters and stray bytes spelled out."""
    return text if text.isprintable() else "".join(map(_spelled, text))


def _spelled(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else ascii(character)[1:-1]


def tell(label: str, message: str) -> None:
    """Writes one line to stderr. A stderr that has gone is no reason to fail."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(f"{label}: {printable(message)}", file=sys.stderr, flush=True)


def note(message: str) -> None:
    tell("note", message)
