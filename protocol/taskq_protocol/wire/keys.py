"""CURVE keys: the invitation that admits a node or user, and the credentials that they keep."""

import base64
import zlib
from pathlib import Path

import msgspec
from msgspec import Struct

from taskq_protocol.errors import ConfigError, InvalidInput
from taskq_protocol.host.files import write_durably
from taskq_protocol.messages.administration import Key, MemberKind
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.values.lookalikes import plain
from taskq_protocol.wire import codec

CREDENTIALS_VERSION = 1
_TOKEN_PREFIX = "taskq1"


class KeyPair(Struct, frozen=True):
    public: Key
    secret: Key

    @classmethod
    def generate(cls) -> "KeyPair":
        import zmq  # slow to import, and most who read keys make none
        from zmq.utils import z85

        return cls(*(z85.decode(key).hex() for key in zmq.curve_keypair()))


class Credentials(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that it takes to connect to one cluster over TCP."""

    kind: MemberKind
    address: str
    broker_key: Key
    keys: KeyPair
    name: str | None = None  # None in an invitation, and until the broker has taken the key
    heads: Heads = Heads()
    leader: str | None = None  # where one was last found, if not at `address`
    head: str | None = None  # the address of the holder's own machine, if that is a head

    @property
    def addresses(self) -> tuple[str, ...]:
        """The likeliest first. That of the token stays, since it may be a tunnel's."""
        known = self.leader or self.address, *self.heads.addresses, self.address
        return tuple(dict.fromkeys(known))


def encode_token(invitation: Credentials) -> str:
    keys = invitation.broker_key + invitation.keys.public + invitation.keys.secret
    heads = " ".join(invitation.heads.addresses).encode()  # where an older taskq passes them over
    body = codec.pack((invitation.kind, invitation.address, bytes.fromhex(keys) + heads))
    checked = body + zlib.crc32(body).to_bytes(4)
    return _TOKEN_PREFIX + base64.b32encode(checked).decode().rstrip("=").lower()


def decode_token(token: str) -> Credentials:
    """Line breaks and quotes that a token picked up on its way are passed over."""
    text = "".join(plain(token).split()).strip("'\"`").removeprefix(_TOKEN_PREFIX)
    try:
        checked = base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)
        body = checked[:-4]
        if zlib.crc32(body).to_bytes(4) != checked[-4:]:
            raise ValueError
        kind, address, keys = codec.unpack(body, tuple[MemberKind, str, bytes])
        heads = Heads(addresses=tuple(keys[96:].decode().split()))
    except (ValueError, codec.Malformed):
        raise InvalidInput(
            "that is not a whole taskq token", "copy all of what `taskq invite` printed"
        ) from None
    broker, public, secret = (keys[at : at + 32].hex() for at in (0, 32, 64))
    pair = KeyPair(public, secret)
    return Credentials(kind=kind, address=address, broker_key=broker, keys=pair, heads=heads)


def load_credentials(path: Path) -> Credentials | None:
    try:
        stored = msgspec.json.decode(path.read_bytes())
        if stored["version"] > CREDENTIALS_VERSION:
            raise ConfigError(f"{path} was written by a newer taskq", "upgrade taskq")
        return msgspec.convert(stored, Credentials)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, msgspec.DecodeError):
        raise ConfigError(f"{path} is damaged", "delete it, and use a new invitation") from None


def save_credentials(path: Path, credentials: Credentials) -> None:
    stored = {"version": CREDENTIALS_VERSION, **msgspec.to_builtins(credentials)}
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_durably(path, msgspec.json.format(msgspec.json.encode(stored)))
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
