"""Running a cluster from Python: `Client.admin`."""

import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

from taskq.connection import Connection
from taskq.text import wire_text
from taskq.values import Duration, age, duration, whole_number
from taskq_protocol.errors import InvalidInput
from taskq_protocol.host.files import replacing
from taskq_protocol.messages import administration as requests
from taskq_protocol.messages.administration import USER_NAME, Done, MemberInfo
from taskq_protocol.values.paths import expand_path

if TYPE_CHECKING:
    from taskq.reloading import ReloadReport
    from taskq.waiting import Timeout


class Admin:
    """All but `prune` is for administrators, on the broker's machine."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call

    def invite(
        self,
        user: str | None = None,
        *,
        uses: int = 1,
        expires: Duration = "1d",
        address: str | None = None,
    ) -> str:
        """A token for `user` to log in with, or without one, for nodes to join with."""
        if user is not None and not re.fullmatch(USER_NAME, user):
            raise InvalidInput(f"{user!r} is not a user name")
        request = requests.Invite(
            user=user,
            uses=whole_number("--uses", uses, least=1),
            seconds=duration("--expires", expires),
            address=address,
        )
        return self._call(request, requests.Invitation).token

    def members(self) -> list[MemberInfo]:
        """The nodes and remote users that have a key, and the open invitations."""
        return self._call(requests.ListMembers(), requests.MemberList).members

    def revoke(self, name: str) -> str:
        """Shuts a node or a remote user out at once. Here and below, it returns what was done."""
        return self._call(requests.Revoke(wire_text("the name", name)), Done).message

    def revoke_invitations(self) -> str:
        return self._call(requests.Revoke(), Done).message

    def reload(self) -> "ReloadReport":
        """The broker and then each node take their config.toml. A bad one on the head raises."""
        from taskq.reloading import reload

        return reload(self._connection)

    def drain(self, target: str, why: str | None = None, *, wait: bool = False) -> str:
        """Starts no more jobs on `NODE` or `NODE:GPU`. Those that run there go on."""
        done = self._set_drained(target, True, why and wire_text("--reason", why)[:256])
        if wait:
            self.wait_until_empty(target)
        return done

    def wait_until_empty(self, *targets: str, timeout: "Timeout" = None) -> None:
        """Returns when no job is left on these drained nodes and GPUs."""
        from taskq.draining import Target, await_empty

        await_empty(self._connection, list(map(Target.parse, targets)), timeout)

    def undrain(self, target: str) -> str:
        return self._set_drained(target, False, None)

    def prune(self, older_than: Duration, *, everyone: bool = False) -> int:
        """Deletes one's own jobs that ended that long ago, with their logs, and counts them."""
        request = requests.Prune(age("--older-than", older_than), everyone)
        jobs = 0
        while (step := self._call(request, requests.Pruned)).more:
            jobs += step.jobs
        return jobs + step.jobs

    def backup(self, path: str | os.PathLike[str]) -> int:
        """Writes a copy of the ledger that only its owner can read, and returns its size."""
        path = expand_path(os.fspath(path))
        if not path or (os.path.exists(path) and not os.path.isfile(path)):
            raise InvalidInput(f"{path!r} is not a file", "name one, such as taskq-backup.db")
        request = requests.Backup(os.urandom(8).hex())
        with replacing(Path(path)) as file:
            while (chunk := self._call(request, requests.BackupChunk)).size != request.offset:
                request.offset += file.write(chunk.data)
                if chunk.size is None:
                    time.sleep(0.05)
        return request.offset

    def _set_drained(self, target: str, drained: bool, why: str | None) -> str:
        from taskq.draining import Target

        node, index = Target.parse(target)
        request = requests.Drain(node=node, gpu=index, drained=drained, why=why)
        return self._call(request, Done).message
