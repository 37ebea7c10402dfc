"""Opening a stream: a connection of its own between a user and a process that serves them."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from taskq_protocol.messages.specs import Count
from taskq_protocol.messages.uploads import Upload

# What a node does at the far end. Each is a module of the agent's `attendants`, and a feature.
Purpose = Literal["attach", "collect", "exec", "fetch", "home", "log", "port", "rejoin", "step"]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)

PASS_SECONDS = 30.0
NUMBER_BYTES, KEY_BYTES = 16, 32


class Pass(Struct, frozen=True, omit_defaults=True):
    """It lets one end of one stream in, once. Its keys are never stored."""

    number: Annotated[bytes, Meta(min_length=NUMBER_BYTES, max_length=NUMBER_BYTES)]
    sending_key: bytes
    receiving_key: bytes
    via: str | None = None  # the leader's address, for a caller who came through a daemon
    term: int = 0  # with which the stream ends, where there are terms

    def __repr__(self) -> str:
        return "Pass(...)"


class OpenStream(Struct, tag=True, kw_only=True, omit_defaults=True):
    """To a node of the job's latest attempt. Answered with a Pass."""

    id: str
    rank: Count = 0
    node: str | None = None  # in the place of a job, for the purpose `home`
    purpose: Purpose


class JobFolder(Struct, kw_only=True, omit_defaults=True):
    """Where an attempt ran, and since when. Its node has forgotten that once it has ended."""

    cwd: str
    away_home: str | None = None
    upload: Upload | None = None
    age: float  # of the job's first attempt, or its array's
    began: Count | None = None  # this one, on its node's clock


class Attend(Struct, tag=True, kw_only=True, omit_defaults=True):
    """Has a node take the far end. Answered with nothing, once its attendant is on its way."""

    purpose: Purpose
    job: str
    key: str  # of the attempt
    far_end: Pass
    folder: JobFolder | None = None  # for `fetch`


class Connect(Struct, tag=True):
    """Opens a `port` stream. Answered with Connected, after which both send only bytes."""

    port: Annotated[int, Meta(ge=1, le=65535)]


class Connected(Struct, tag=True):
    pass
