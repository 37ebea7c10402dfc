"""Typed values to and from msgpack. Text that is not UTF-8 passes through unchanged.

msgspec does the common case several times faster, but refuses such text. msgpack does the rest.
"""

from collections.abc import Sized
from contextlib import suppress
from typing import Any, Generic, NoReturn, TypeVar, cast, get_args

import msgpack
import msgspec

from taskq_protocol import limits
from taskq_protocol.errors import TaskqError

# Raised only by a change that older peers cannot ignore; they skip fields that they do not know.
PROTOCOL_VERSION = 1

_TOO_SMALL_TO_HARM = 64 << 10
_HEAD_BYTES = 4096
_BEGIN_NO_CONTAINER = bytes({*range(256)} - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})
_UNREADABLE = (ValueError, TypeError, OverflowError, msgpack.UnpackException)

T = TypeVar("T")

_NOT_PLAIN = (ValueError, OverflowError, RecursionError, msgspec.MsgspecError)
_encode = msgspec.msgpack.Encoder().encode


class Malformed(TaskqError):
    """Bytes that are not the message expected. `call_id` is set if the sender can be told."""

    call_id: str | None = None


def pack(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, builtin_types=(bytes,))
        return msgpack.packb(plain, unicode_errors="surrogateescape")


def unpack(data: bytes, kind: type[T]) -> T:
    try:
        return _decode_quickly(data, kind)
    except _NOT_PLAIN:
        return convert(_parse(data), kind)


def convert(plain: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(plain, kind, builtin_types=(bytes,))
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise Malformed(f"malformed message: {str(error)[:200]}") from None


def encode(frame: object) -> bytes:
    return pack((PROTOCOL_VERSION, frame))


class Decoder(Generic[T]):
    """Reads what `encode` wrote, as one of the frames in the union `kinds`.

    A frame's `salvage`, if it has one, is given its fields when they cannot all be read.
    """

    def __init__(self, kinds: Any) -> None:
        self._salvages = {
            kind.__name__: kind.salvage
            for kind in get_args(kinds) or [kinds]
            if hasattr(kind, "salvage")
        }
        # msgspec keeps what it works out about a Struct's fields, but not about a bare union.
        self._envelope: Any = msgspec.defstruct(
            "Envelope", [("version", int), ("frame", kinds)], array_like=True
        )

    def decode(self, data: bytes) -> T:
        with suppress(*_NOT_PLAIN):
            envelope = _decode_quickly(data, self._envelope)
            if envelope.version == PROTOCOL_VERSION:
                return cast(T, envelope.frame)
        try:
            plain = _parse(data)
            match plain:
                case [int(version), *_] if version != PROTOCOL_VERSION:
                    raise Malformed(
                        f"protocol versions {version} and {PROTOCOL_VERSION} cannot talk",
                        "install the same taskq on both sides",
                    )
            return self._convert(plain)
        except Malformed as error:
            error.call_id = _call_id(data)
            raise

    def _convert(self, plain: Any) -> T:
        try:
            return cast(T, convert(plain, self._envelope).frame)
        except Malformed:
            match plain:
                case [_, {"type": str(tag)} as fields] if tag in self._salvages:
                    self._salvages[tag](fields)
                case _:
                    raise
        return cast(T, convert(plain, self._envelope).frame)


class _Tagged(msgspec.Struct):
    type: str = ""


_tagged = msgspec.msgpack.Decoder(tuple[int, _Tagged])


def tag_of(data: bytes) -> str | None:
    """The kind of a frame, without the cost of its fields."""
    try:
        return _tagged.decode(data)[1].type
    except _NOT_PLAIN:
        return None


def _decode_quickly(data: bytes, kind: type[T]) -> T:
    if _may_exceed_the_budget(data):
        raise ValueError
    return msgspec.msgpack.decode(data, type=kind)


def _may_exceed_the_budget(data: bytes) -> bool:
    """Each value takes a byte at least, and only certain bytes begin a container."""
    return len(data) > _TOO_SMALL_TO_HARM and (
        len(data) > limits.VALUES_A_MESSAGE
        or len(data.translate(None, _BEGIN_NO_CONTAINER)) > limits.CONTAINERS_A_MESSAGE
    )


def _call_id(data: bytes) -> str | None:
    """It comes early, so it can be read even from a message that is too deep or too wide."""
    head = msgpack.Unpacker(unicode_errors="surrogateescape", max_buffer_size=_HEAD_BYTES)
    head.feed(data[:_HEAD_BYTES])
    with suppress(*_UNREADABLE):
        head.read_array_header()
        head.skip()
        for _ in range(head.read_map_header()):
            if (head.unpack(), type(value := head.unpack())) == ("id", str):
                return str(value[:64])
    return None


def _parse(data: bytes) -> object:
    # A byte on the wire can become a 64-byte container, so large messages get a budget.
    hook = _container_budget() if len(data) > _TOO_SMALL_TO_HARM else None
    try:
        return msgpack.unpackb(
            data,
            unicode_errors="surrogateescape",
            timestamp=3,
            list_hook=hook,
            object_hook=hook,
            ext_hook=_refuse_extension,
            max_array_len=min(len(data), limits.VALUES_A_MESSAGE),
            max_map_len=min(len(data), limits.VALUES_A_MESSAGE // 4),
        )
    except msgpack.StackError:
        raise Malformed("malformed message: it is nested more than 1,024 deep") from None
    except _UNREADABLE as error:
        raise Malformed(f"malformed message: {str(error)[:200] or 'not msgpack'}") from None


def _refuse_extension(code: int, data: bytes) -> NoReturn:
    raise ValueError(f"it holds a value of the unknown type {code}")


def _container_budget() -> Any:
    containers = values = 0

    def spend(container: Sized) -> Sized:
        nonlocal containers, values
        containers += 1
        values += len(container) * (2 if type(container) is dict else 1)
        if containers > limits.CONTAINERS_A_MESSAGE or values > limits.VALUES_A_MESSAGE:
            raise Malformed(
                f"a request may hold at most {limits.CONTAINERS_A_MESSAGE:,} lists and maps, "
                f"with {limits.VALUES_A_MESSAGE:,} values in them",
                "send it in parts",
            )
        return container

    return spend
