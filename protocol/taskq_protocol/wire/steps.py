"""Reaching the process that serves a batch job's steps on a node. No daemon has a part in it."""

import hashlib
import hmac
import os
import socket
from contextlib import suppress
from threading import Thread
from typing import Any

from taskq_protocol.errors import StreamBroken, TaskqError
from taskq_protocol.host.peers import is_own_user
from taskq_protocol.messages.streams import KEY_BYTES, NUMBER_BYTES, PASS_SECONDS, Pass
from taskq_protocol.wire.streams import Stream

CHALLENGE_BYTES = 16
ANSWER_BYTES = CHALLENGE_BYTES + KEY_BYTES
# A step outlasts so long a silence between its nodes, as under Slurm.
PATIENCE_SECONDS = 300

# On one machine the kernel vouches for each end, so the seal there is only the framing.
LOCAL = Pass(bytes(NUMBER_BYTES), bytes(KEY_BYTES), bytes(KEY_BYTES))

_PROBE_SECONDS = 30
_PATIENCE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_SECONDS),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_SECONDS),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, PATIENCE_SECONDS // _PROBE_SECONDS),
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
)


def socket_name(key: str, *, first: bool) -> str:
    """An abstract one, for the attempt's first node or any other. It hides the attempt's key."""
    return f"\0taskq-steps-{hashlib.blake2b(f'{key}/{first}'.encode(), digest_size=16).hexdigest()}"


def call_here(key: str) -> Stream | None:
    if connected := connect_here(key):
        with suppress(StreamBroken):
            return Stream(connected, LOCAL)
        connected.close()
    return None


def connect_here(key: str) -> socket.socket | None:
    """None unless that attempt, of our own user's, is on this machine."""
    for first in (True, False):
        connected = socket.socket(socket.AF_UNIX)
        with suppress(ConnectionError):
            connected.connect(socket_name(key, first=first))
            if is_own_user(connected):
                return connected
        connected.close()
    return None


def call_node(address: str, port: int, secret: str) -> Stream:
    """Each end adds a nonce to the keys, so nothing that was recorded can be played again."""
    try:
        connected = socket.create_connection((address.strip("[]"), port), PASS_SECONDS)
    except OSError as error:
        why = error.strerror or error
        raise StreamBroken(f"cannot reach port {port} of {address}: {why}") from None
    try:
        make_patient(connected)
        challenge = connected.recv(CHALLENGE_BYTES, socket.MSG_WAITALL)
        nonces = challenge + (ours := os.urandom(CHALLENGE_BYTES))
        connected.sendall(ours + _derived(secret, nonces, b"proof"))
        return Stream(connected, _pass(secret, nonces, b"call", b"reply"))
    except (OSError, StreamBroken):
        connected.close()
        raise StreamBroken(f"port {port} of {address} does not answer as this job") from None


def admitted(secret: str, challenge: bytes, answer: bytes) -> Pass | None:
    """For the end that was called, if the caller has the secret."""
    nonces, proof = challenge + answer[:CHALLENGE_BYTES], answer[CHALLENGE_BYTES:]
    if not hmac.compare_digest(proof, _derived(secret, nonces, b"proof")):
        return None
    return _pass(secret, nonces, b"reply", b"call")


def make_patient(connected: socket.socket) -> None:
    for option in _PATIENCE:
        connected.setsockopt(*option)


def bridge(caller: Stream, job: Stream) -> None:
    """Passes on all that each says. Returns, or raises, as the job ends its stream."""

    def carry_calls() -> None:
        with suppress(TaskqError):
            _carry(caller, job)
        job.abort()

    Thread(target=carry_calls, daemon=True).start()
    _carry(job, caller)


def _carry(source: Stream, sink: Stream) -> None:
    while (said := source.receive(Any)) is not None:
        (sink.write if isinstance(said, bytes) else sink.send)(said)


def _pass(secret: str, nonces: bytes, sending: bytes, receiving: bytes) -> Pass:
    return Pass(
        LOCAL.number, _derived(secret, nonces, sending), _derived(secret, nonces, receiving)
    )


def _derived(secret: str, nonces: bytes, use: bytes) -> bytes:
    key = bytes.fromhex(secret)
    return hashlib.blake2b(nonces, key=key, person=use, digest_size=KEY_BYTES).digest()
