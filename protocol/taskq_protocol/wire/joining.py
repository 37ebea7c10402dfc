"""Trading an invitation for a key of one's own."""

import os
import time
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from taskq_protocol.errors import BrokerUnavailable, InvalidInput, KeyRefused
from taskq_protocol.messages.administration import Join, Joined, MemberKind
from taskq_protocol.messages.requests import BrokerInfo, Ping
from taskq_protocol.wire import codec
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.frames import ASK_AGAIN, Call, Reply
from taskq_protocol.wire.keys import (
    Credentials,
    KeyPair,
    decode_token,
    load_credentials,
    save_credentials,
)
from taskq_protocol.wire.roving_dealer import RovingDealer

T = TypeVar("T")

_PATIENCE_SECONDS = 10.0
_TAKEOVER_SECONDS = 30.0
_USAGE = {"node": "taskq agent --join TOKEN", "user": "taskq login TOKEN"}


def join(token: str, kind: MemberKind, path: Path, name: str | None = None) -> Credentials:
    """Leaves working credentials in `path`. It can be repeated, and then uses no invitation up."""
    invitation = decode_token(token)
    if invitation.kind != kind:
        raise InvalidInput(
            f"that token invites a {invitation.kind}", f"use it with `{_USAGE[invitation.kind]}`"
        )
    # The new key is on disk before the broker hears of it, in case the answer is lost.
    draft = path.with_suffix(".new")
    for source in (path, draft) if kind == "node" else (draft,):
        if joined := _still_valid(load_credentials(source), invitation):
            break
    else:
        own = replace(invitation, keys=KeyPair.generate())
        save_credentials(draft, own)
        try:
            bearings = Bearings(invitation)
            name = _call(bearings, Join(own.keys.public, name), Joined).name
            joined = replace(bearings.credentials, keys=own.keys, name=name)
        except KeyRefused:  # perhaps because an earlier copy of this very request used it up
            joined = _still_valid(own, invitation)
        if joined is None:
            draft.unlink()
            raise KeyRefused(
                "the broker refuses this invitation: it is used up, expired or revoked",
                f"ask an administrator for another, from `taskq invite {kind}`",
            )
    save_credentials(path, joined)
    draft.unlink(missing_ok=True)
    return joined


def _still_valid(earlier: Credentials | None, invitation: Credentials) -> Credentials | None:
    if earlier is None or earlier.broker_key != invitation.broker_key:
        return None
    bearings = Bearings(
        replace(earlier, address=invitation.address, heads=invitation.heads, leader=None)
    )
    try:
        name = _call(bearings, Ping(), BrokerInfo).user
    except KeyRefused:
        return None
    return replace(bearings.credentials, name=name)


def _call(bearings: Bearings, request: Join | Ping, result: type[T]) -> T:
    data = codec.encode(Call(os.urandom(12).hex(), request))
    started = time.monotonic()
    with RovingDealer(bearings) as dealer:
        while time.monotonic() - started < (
            _TAKEOVER_SECONDS if bearings.has_heads else _PATIENCE_SECONDS
        ):
            if dealer.key_was_refused():
                raise KeyRefused("the broker refuses this key")
            is_sent = dealer.await_connection(0.05) and dealer.send(data)
            if is_sent and (answer := dealer.receive(2.0)) and answer != ASK_AGAIN:
                reply = codec.Decoder[Reply](Reply).decode(answer)
                if reply.refusal:
                    raise reply.refusal.error()
                return codec.convert(reply.result, result)
    raise BrokerUnavailable(
        f"the broker that made this token does not answer at {' or '.join(bearings.addresses)}",
        "check that it runs with --listen, and that no firewall blocks the port",
    )
