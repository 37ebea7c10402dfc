"""What is known of the heads: which word is taken, and how it is stored."""

import base64

import pytest
from msgspec.structs import replace

from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire import codec
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.keys import (
    Credentials,
    KeyPair,
    decode_token,
    encode_token,
    load_credentials,
    save_credentials,
)

ONE, TWO, TUNNEL = "tcp://one:7570", "tcp://[::2]:7570", "tcp://localhost:17570"
KNOWN = Heads(5, 500.0, (ONE, TWO))
LOGIN = Credentials(
    kind="user", address=TUNNEL, broker_key="a" * 64, keys=KeyPair("b" * 64, "c" * 64), heads=KNOWN
)


@pytest.fixture
def path(tmp_path):
    save_credentials(tmp_path / "login.json", LOGIN)
    return tmp_path / "login.json"


@pytest.mark.parametrize(
    ("word", "is_taken"),
    [
        (Heads(4, 400.0, (TWO,)), False),
        (Heads(6, 100.0, (TWO,)), True),  # on a head whose clock is behind
        (Heads(5, 500.0, (TWO,)), True),  # one has been forgotten
        (Heads(1, 600.0, (TWO,)), True),  # from a backup, in a new database
        (Heads(), True),  # back on SQLite
    ],
)
def test_word_of_a_leader_is_stored_unless_it_has_been_succeeded(path, word, is_taken):
    assert Bearings(LOGIN, path).learn(word, TWO) == is_taken
    stored = load_credentials(path)
    assert stored.heads == (word if is_taken else KNOWN)
    assert stored.addresses == ((TWO, TUNNEL) if is_taken else (TUNNEL, ONE, TWO))


def test_process_that_knows_less_undoes_nothing(path):
    later = Heads(7, 700.0, (ONE,))
    Bearings(LOGIN, path).learn(later, ONE)
    Bearings(LOGIN, path).learn(Heads(6, 600.0, (TWO,)), TWO)
    assert load_credentials(path).heads == later

    save_credentials(path, another := replace(LOGIN, keys=KeyPair("d" * 64, "e" * 64)))
    Bearings(LOGIN, path).learn(later, ONE)
    assert load_credentials(path) == another

    path.unlink()
    Bearings(LOGIN, path).learn(later, ONE)
    assert not path.exists()


def test_token_carries_the_heads_in_the_form_that_was_released():
    invitation = replace(LOGIN, heads=Heads(addresses=(ONE, TWO)))
    token = encode_token(invitation)
    assert decode_token(token) == invitation
    text = token.removeprefix("taskq1")
    body = base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)[:-4]
    kind, address, keys = codec.unpack(body, tuple[str, str, bytes])
    assert (kind, address, keys[:96].hex()) == ("user", TUNNEL, "a" * 64 + "b" * 64 + "c" * 64)
