"""Values go in and come back as with SQLite, whatever the database's encoding and locale.

Text is stored in ASCII, which every encoding has, and without NUL, which none has. The escapes
sort as what they stand for, so columns that collate as "C" have SQLite's order.
"""

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.pq import Format
from psycopg.types.numeric import Int8BinaryDumper

_UNSAFE = re.compile(r"[^\x02-}]")
_ESCAPE = re.compile(r"[\x01~]([0-9a-f]{6})")
_HEADER, _LENGTH, _NULL = struct.Struct("!5i"), struct.Struct("!i"), b"\xff" * 4


class Array(NamedTuple):
    """A column of a type that is known. psycopg would go by the values, which may all be None."""

    type: str
    values: Sequence[Any]


def adapt(connection: psycopg.Connection[Any]) -> None:
    connection.adapters.register_dumper(str, _TextDumper)
    connection.adapters.register_dumper(int, Int8BinaryDumper)
    connection.adapters.register_dumper(Array, _ArrayDumper)
    connection.adapters.register_loader("text", _TextLoader)


class _TextDumper(Dumper):
    format, oid = Format.BINARY, psycopg.postgres.types["text"].oid

    def dump(self, text: str) -> bytes:
        return _stored(text)


class _ArrayDumper(Dumper):
    format = Format.BINARY

    def dump(self, array: Array) -> bytes:
        dump, oid = _ELEMENTS[array.type], psycopg.postgres.types[array.type].oid
        items = [_NULL if each is None else dump(each) for each in array.values]
        return _HEADER.pack(1, 1, oid, len(items), 1) + b"".join(items)


class _TextLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return _ESCAPE.sub(_unescape, str(data, "utf-8", "replace"))


def _stored(text: str) -> bytes:
    return _UNSAFE.sub(_escape, text).encode()


def _sized(data: bytes) -> bytes:
    return _LENGTH.pack(len(data)) + data


_ELEMENTS: dict[str, Callable[[Any], bytes]] = {
    "bool": partial(struct.Struct("!i?").pack, 1),
    "int8": partial(struct.Struct("!iq").pack, 8),
    "float8": partial(struct.Struct("!id").pack, 8),
    "bytea": _sized,
    "text": lambda text: _sized(_stored(text)),
}


def _escape(found: re.Match[str]) -> str:
    found[0].encode()  # which refuses a lone surrogate, as SQLite does; no backup could hold it
    return ("\x01" if found[0] < " " else "~") + f"{ord(found[0]):06x}"


def _unescape(found: re.Match[str]) -> str:
    return chr(int(found[1], 16))
