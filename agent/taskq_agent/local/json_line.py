"""A line between a fork of the keeper and its parent, or an attendant. Keepers use this."""

import json
import os
import socket
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from taskq_agent.lines import MESSAGE_BYTES

_MOST_DESCRIPTORS = 3


class JsonLine:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, descriptor)

    @classmethod
    def pair(cls) -> tuple[Self, Self]:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return cls(ours.detach()), cls(theirs.detach())

    def fileno(self) -> int:
        return self._socket.fileno()

    def tell(self, descriptors: Sequence[int] = (), /, **fields: Any) -> bool:
        """Returns whether that fits one message. It never waits, and `hear` shows a hang-up."""
        if len(message := json.dumps(fields).encode()) > MESSAGE_BYTES:
            return False
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors)
        with suppress(OSError):  # `socket.send_fds` drops its flags
            self._socket.sendmsg([message], [rights], socket.MSG_DONTWAIT)
        return True

    def hear(self) -> dict[str, Any]:
        """Its fields, with `descriptors`. It is empty once the other end has gone."""
        while True:
            with suppress(ConnectionResetError):  # it is reported ahead of the last messages
                text, passed, *_ = socket.recv_fds(self._socket, MESSAGE_BYTES, _MOST_DESCRIPTORS)
                for descriptor in passed:
                    os.set_inheritable(descriptor, False)
                return dict(json.loads(text), descriptors=passed) if text else {}

    def close(self) -> None:
        self._socket.close()
