"""Where the page is served."""

import errno
import os
import re
import socket
from ipaddress import ip_address
from types import FrameType
from typing import NamedTuple, Self

import uvicorn
from starlette.types import ASGIApp

from taskq import InvalidInput, TaskqError

_NAME = r"[a-z0-9_][\w.-]*"
_ADDRESS = rf"(?:http://)?(?:(\*|{_NAME}|\[[0-9a-f:.]+\])?:)?(\d{{1,5}})/?"
_EVERYWHERE = ("0.0.0.0", "::")


class Listener:
    def __init__(self, bound: socket.socket, host: str) -> None:
        self.socket = bound
        ip, self.port = bound.getsockname()[:2]
        self.is_loopback = ip_address(ip).is_loopback
        host = socket.gethostname() if ip in _EVERYWHERE else host
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """A port alone is on loopback."""
        match = re.fullmatch(_ADDRESS, text.strip().lower(), re.ASCII)
        if not match or int(match[2]) > 65535:
            raise InvalidInput(
                f"{text!r} is not an address to listen on", "write HOST:PORT, as in 127.0.0.1:7571"
            )
        host = "0.0.0.0" if match[1] == "*" else match[1] or "127.0.0.1"
        return cls(host.strip("[]"), int(match[2]))

    def names(self, allowed: list[str]) -> set[str]:
        """The host names that lead here on purpose."""
        for name in allowed:
            if not re.fullmatch(_NAME, name.lower(), re.ASCII):
                raise InvalidInput(
                    f"{name!r} is not a host name", "give --allow-host no scheme, port or wildcard"
                )
        names = ["localhost", socket.gethostname(), self.host, *allowed]
        return {name.lower().rstrip(".") for name in names}

    def bind(self) -> Listener:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            where = socket.getaddrinfo(self.host, self.port, family, socket.SOCK_STREAM)[0][4]
            return Listener(socket.create_server(where, family=family), self.host)
        except (socket.gaierror, UnicodeError):
            raise TaskqError(f"there is no host {self.host}", "--listen takes HOST:PORT") from None
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise TaskqError(
                    f"port {self.port} is taken, perhaps by another `taskq web`",
                    "name another with --listen HOST:PORT; port 0 is any free one",
                ) from None
            raise TaskqError(
                f"cannot listen on {self.host}, port {self.port}: {os.strerror(error.errno or 0)}",
                "--listen takes an address of this machine, and a port from 1024",
            ) from None


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Nothing needs saving, and a download or an absent broker would hold up a graceful exit.
        os._exit(128 + sig)


def serve(app: ASGIApp, listener: Listener) -> None:
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,  # a link holds the token
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
    )
    _Server(config).run([listener.socket])
