import os
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, NotReady, Refused
from taskq_protocol.messages.refusals import Refusal
from taskq_protocol.messages.requests import LogChunk, ShowJob, Submit
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call

calls = codec.Decoder[Call](Call)

os_text = st.binary(max_size=20).map(os.fsdecode)
submits = st.builds(
    Submit,
    spec=st.builds(
        JobSpec,
        command=st.lists(os_text, min_size=1, max_size=3).map(tuple),
        name=os_text.filter(bool),
        cwd=os_text,
        gpus=st.integers(0, limits.NUMBER),
    ),
    environment=st.dictionaries(os_text, os_text, max_size=3),
)
plain_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | os_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(os_text, inner, max_size=3),
    max_leaves=5,
)


def wire(request, *, version=codec.PROTOCOL_VERSION, **extra):
    frame = {"type": "Call", "id": "abc", "request": request, **extra}
    return msgpack.packb([version, frame], unicode_errors="surrogateescape")


def submit_with(**fields):
    spec = {"command": ["true"], "name": "true", "cwd": "/"} | fields
    return wire({"type": "Submit", "spec": spec, "environment": {}})


@given(submits)
def test_request_survives_the_wire_whatever_its_bytes(request):
    call = Call("abc", request)
    assert calls.decode(codec.encode(call)) == call


@given(st.binary())
def test_log_bytes_survive_the_wire(data):
    assert codec.unpack(codec.pack(LogChunk(data=data)), LogChunk).data == data


def test_fields_of_a_newer_peer_are_ignored():
    data = wire({"type": "ShowJob", "id": "1", "colour": "red"}, trace=[1, 2])
    assert calls.decode(data) == Call("abc", ShowJob("1"))


def test_another_protocol_version_is_named_so_that_the_caller_can_be_told():
    with pytest.raises(codec.Malformed, match="protocol versions 99 and") as refusal:
        calls.decode(wire({"type": "Ping"}, version=99))
    assert refusal.value.call_id == "abc"


@pytest.mark.parametrize(
    ("field", "value"), [("gpus", -1), ("gpus", "2"), ("command", []), ("priority", 0)]
)
def test_invalid_field_is_named(field, value):
    with pytest.raises(codec.Malformed, match=field):
        calls.decode(submit_with(**{field: value}))


@pytest.mark.parametrize("empty", [b"\x90", b"\x80", b"\xdc\0\0", b"\xdf\0\0\0\0"])
def test_message_of_countless_containers_is_refused(empty):
    count = limits.CONTAINERS_A_MESSAGE
    junk = b"\xdd" + count.to_bytes(4) + empty * count
    with pytest.raises(codec.Malformed, match="lists and maps"):
        calls.decode(wire({"type": "Ping"}, junk=None)[:-1] + junk)


def test_message_of_countless_values_is_refused():
    with pytest.raises(codec.Malformed, match="lists and maps"):
        calls.decode(wire({"type": "Ping"}, junk=[[0] * (limits.VALUES_A_MESSAGE // 2)] * 2))


def test_text_whose_bytes_look_like_containers_is_read():
    text = "\u0410" * (limits.CONTAINERS_A_MESSAGE + 1)
    assert calls.decode(submit_with(cwd=text)).request.spec.cwd == text


def test_deep_nesting_is_refused():
    with pytest.raises(codec.Malformed):
        calls.decode(b"\x91" * 10_000 + b"\x00")


@given(st.sampled_from(JobSpec.__struct_fields__), plain_values)
def test_any_value_in_any_field_is_read_or_refused(field, value):
    with suppress(codec.Malformed):
        assert isinstance(calls.decode(submit_with(**{field: value})), Call)


@given(st.integers(0, len(submit_with())), st.integers(0, 4), st.binary(max_size=4))
def test_damaged_message_is_read_or_refused(start, removed, inserted):
    data = submit_with()
    with suppress(codec.Malformed):
        assert isinstance(calls.decode(data[:start] + inserted + data[start + removed :]), Call)


@pytest.mark.parametrize("kind", [InvalidInput, NotReady, Refused])
def test_refusal_keeps_its_kind_and_hint(kind):
    error = codec.unpack(codec.pack(Refusal.of(kind("no", "try this"))), Refusal).error()
    assert (type(error), error.message, error.hint) == (kind, "no", "try this")
