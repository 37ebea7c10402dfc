"""Asking Docker's daemon. Any call may hang, so none is made in the agent's loop."""

import json
import math
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import msgspec
import psutil
from msgspec import Struct

from taskq_protocol.values.job_variables import VISIBLE_DEVICES

if TYPE_CHECKING:
    from http.client import HTTPResponse

TROUBLE = (OSError, msgspec.DecodeError)

_ANSWER_SECONDS = 30.0
_CHANGES = {"type": ["container"], "event": ["create", "start", "die", "destroy"]}


class _Config(Struct, rename="pascal"):
    image: str = ""  # as it was typed
    cmd: list[str] | None = None
    env: list[str] | None = None
    labels: dict[str, str] | None = None
    attach_stdout: bool = False


class _DeviceRequest(Struct):
    ids: list[str] | None = msgspec.field(default=None, name="DeviceIDs")


class _Device(Struct, rename="pascal"):
    path_on_host: str


class _HostConfig(Struct, rename="pascal"):
    runtime: str = ""
    binds: list[str] | None = None
    device_requests: list[_DeviceRequest] | None = None
    devices: list[_Device] | None = None


class _State(Struct, rename="pascal"):
    status: str
    running: bool
    pid: int


class _Named(Struct, rename="pascal"):
    id: str


class _Image(Struct, rename="pascal"):
    config: _Config | None = None


class _Event(Struct):
    actor: dict[str, object] = msgspec.field(name="Actor")


class Container(_Named):
    name: str
    image: str
    created: datetime
    config: _Config
    host_config: _HostConfig
    state: _State

    @property
    def lives(self) -> bool:
        return self.holds(self.state.pid)

    def holds(self, pid: int) -> bool:
        """Its cgroup is named for it, with either of Docker's drivers."""
        with suppress(OSError):
            return self.id.encode() in Path(f"/proc/{pid}/cgroup").read_bytes()
        return False

    @property
    def has_gpus(self) -> bool:
        host = self.host_config
        nodes = any(each.path_on_host.startswith("/dev/nvidia") for each in host.devices or ())
        return nodes or bool(host.device_requests) or host.runtime == "nvidia"

    @property
    def named_gpus(self) -> set[str]:
        """Indices and UUIDs. There are none if it was given all, or any so many."""
        if not self.has_gpus:
            return set()
        given, requests = variables(self.config.env), self.host_config.device_requests or ()
        by_precedence = (
            [id.rpartition("=")[2] for each in requests for id in each.ids or ()],  # also CDI's
            given.get("NVIDIA_VISIBLE_DEVICES", "").split(","),
            given.get(VISIBLE_DEVICES, "").split(","),
        )
        return next(filter(None, (set(names) - {"", "all"} for names in by_precedence)), set())


def variables(entries: Iterable[str] | None) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in entries or () if "=" in each)


class Engine:
    def __init__(self) -> None:
        scheme, _, path = os.environ.get("DOCKER_HOST", "").partition("://")
        self._path = path if scheme == "unix" else "/var/run/docker.sock"

    def is_up(self) -> bool:
        """Without connecting, at which systemd would start a daemon that someone has stopped."""
        return os.access(self._path, os.W_OK) and any(
            each.info["name"] == "dockerd" for each in psutil.process_iter(["name"])
        )

    def running(self) -> list[str]:
        with self._request("GET", "/containers/json") as reply:
            return [each.id for each in msgspec.json.decode(reply.read(), type=list[_Named])]

    def inspect(self, id: str) -> Container | None:
        with self._request("GET", f"/containers/{id}/json") as reply:
            gone = reply.status == HTTPStatus.NOT_FOUND
            return None if gone else msgspec.json.decode(reply.read(), type=Container)

    def usual_command(self, image: str) -> list[str]:
        with self._request("GET", f"/images/{image}/json") as reply:
            config = msgspec.json.decode(reply.read(), type=_Image).config
        return (config and config.cmd) or []

    @contextmanager
    def changes(self) -> Iterator[Iterator[str]]:
        """The ids of containers as they come, start and go, from now until the daemon stops."""
        query = urlencode({"filters": json.dumps(_CHANGES)})
        with self._request("GET", f"/events?{query}", patience=None) as reply:
            yield (str(msgspec.json.decode(line, type=_Event).actor["ID"]) for line in reply)

    def stop(self, id: str, grace: float) -> None:
        path = f"/containers/{id}/stop?t={math.ceil(grace)}"
        with self._request("POST", path, grace + _ANSWER_SECONDS) as reply:
            if reply.status >= HTTPStatus.BAD_REQUEST and self.inspect(id):
                raise OSError(reply.read().decode(errors="replace"))

    @contextmanager
    def _request(
        self, method: str, path: str, patience: float | None = _ANSWER_SECONDS
    ) -> Iterator["HTTPResponse"]:
        from http.client import HTTPConnection, HTTPException  # slow, and few nodes run Docker

        with closing(HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(patience)
            connection.sock.connect(self._path)
            try:
                connection.request(method, path)
                with connection.getresponse() as reply:
                    yield reply
            except HTTPException as error:
                raise OSError(repr(error)) from None
