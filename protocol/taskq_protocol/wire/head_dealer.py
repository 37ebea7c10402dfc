"""A client's connection on a head: to its broker, and to its agent if that is dead or frozen."""

import math
import time
from contextlib import suppress
from pathlib import Path

from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import ASK_AGAIN, Reply
from taskq_protocol.wire.unix_dealer import UnixDealer

_QUIET_SECONDS = 0.5
_SLICE_SECONDS = 0.02
_LONGEST_REFUSAL = 4096

_replies = codec.Decoder[Reply](Reply)


class HeadDealer:
    """A repeat goes both ways, which lead to one broker, under the same name and rights."""

    def __init__(self, broker: Path, agent: Path) -> None:
        self._broker, self._agent_socket = UnixDealer(broker), agent
        self._agent: UnixDealer | None = None
        self._quiet_since = time.monotonic() if self._broker.is_listened_to() else -math.inf
        self._is_unanswered = self._broker_has_it = False

    def await_connection(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._broker.await_connection(0 if self._agent else _SLICE_SECONDS):
            if (agent := self._second_way()) and agent.await_connection(_SLICE_SECONDS):
                break
            if time.monotonic() >= deadline:
                return False
        return True

    def send(self, data: bytes) -> bool:
        is_sent = self._broker_has_it = self._broker.send(data)
        if (self._is_unanswered or not is_sent) and (agent := self._second_way()):
            is_sent |= agent.send(data)
        if not self._is_unanswered and self._broker_has_it:
            self._quiet_since = time.monotonic()
        self._is_unanswered |= is_sent
        return is_sent

    def receive(self, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while True:
            left = deadline - time.monotonic()
            agent = self._second_way()  # which says when it has moved
            data = self._broker.receive(min(left, _SLICE_SECONDS) if self._broker_has_it else 0)
            if agent and not data:
                data = agent.receive(0 if self._broker_has_it else min(left, _SLICE_SECONDS))
                if data and self._broker_has_it and _is_turned_down(data):
                    continue
            if data:
                self._is_unanswered = data == ASK_AGAIN or _is_turned_down(data)
                return data
            if self._broker_has_it and not self._broker.await_connection(0):
                self._broker_has_it, self._quiet_since = False, -math.inf
                return ASK_AGAIN
            if left <= 0:
                return None
            if not (agent or self._broker_has_it):
                time.sleep(_SLICE_SECONDS)

    def is_listened_to(self) -> bool:
        return self._broker.is_listened_to()

    def key_was_refused(self) -> bool:
        return False

    def close(self) -> None:
        self._broker.close()
        if self._agent:
            self._agent.close()

    def _second_way(self) -> UnixDealer | None:
        if not self._agent and time.monotonic() - self._quiet_since > _QUIET_SECONDS:
            with suppress(OSError):
                self._agent = UnixDealer(self._agent_socket)
        return self._agent


def _is_turned_down(data: bytes) -> bool:
    return len(data) < _LONGEST_REFUSAL and _replies.decode(data).id == Reply.TO_ANY_CALL
