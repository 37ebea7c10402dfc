"""From asking for a shell to its end."""

import os
import pwd
import select
import socket
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from taskq.away import away_home
from taskq.connection import Connection
from taskq.guard import Guard
from taskq.latest import Latest
from taskq.pending_notes import PendingNotes
from taskq.shell import handover
from taskq.shell.attachment import Attachment, await_end, require_terminal
from taskq.shell.terminal import attach
from taskq.submit.command import Command
from taskq.submit.options import OPTIONS, SubmitOptions, flag
from taskq.submit.sending import with_upload
from taskq.submit.submission import build_submission
from taskq.values import Duration, duration
from taskq_protocol.errors import InvalidInput
from taskq_protocol.host.spawning import own_command
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.requests import (
    ListNodes,
    NodeList,
    ShowJob,
    Submit,
    Submitted,
    Wait,
    Waited,
)
from taskq_protocol.values.images import IMAGES_SHELL

_EXPLAIN_SECONDS = 0.5
_KEEP_SECONDS = 3600.0
_THE_NODES_SHELL = ("/bin/bash", "-c", '[ -x "$SHELL" ] || export SHELL=/bin/bash; exec "$SHELL"')


def run_shell(
    connection: Connection,
    command: Command | None,
    options: SubmitOptions,
    keep_detached: Duration | None,
    *,
    force: bool,
) -> JobInfo:
    keep = None if keep_detached is None else duration("--keep-detached", keep_detached)
    request = Latest(connection).submit(_request(command, options, away_home(connection)))
    request.force = force
    tree = bool(options.get("upload"))
    request = with_upload(connection, request, tree=tree, payload=None, dry_run=False)
    nodes = connection.call(ListNodes(), NodeList).nodes
    here = tuple(node.name for node in nodes if node.here)
    spec = request.spec = replace(request.spec, on=request.spec.on or here)
    if keep is None and spec.on and set(spec.on) <= set(here):
        return _run_here(connection, request)
    if not command and spec.image is None:
        spec = replace(spec, command=_THE_NODES_SHELL, typed_text="$SHELL")
    keep = _KEEP_SECONDS if keep is None else keep
    request.spec = replace(spec, terminal_host=("taskq-shell",), keep_detached=keep)
    return _run_anywhere(connection, request)


def _run_here(connection: Connection, request: Submit) -> JobInfo:
    """It needs neither a stream nor a daemon once it has started."""
    listener, name = handover.listen()
    with listener, Guard(connection.route) as guard:
        host = tuple(own_command("taskq.shell.host", name))
        request.spec = replace(request.spec, terminal_host=host)
        job = _submit(connection, request, guard)
        link = _await_turn(connection, job, listener)
        guard.dismiss()  # from here on, the job itself sees its caller go
    if link:
        with link:
            connection.notify(f"job {job} has started; leave the shell to end it")
            attach(link)
    return await_end(connection, job)


def _run_anywhere(connection: Connection, request: Submit) -> JobInfo:
    with Guard(connection.route) as guard:
        job, notes = _submit(connection, request, guard), PendingNotes(connection.notify)
        while (info := connection.call_patiently(ShowJob(job), JobInfo)).state == "pending":
            notes.tell(info)
            turn = Wait(ids=[job], seconds=_EXPLAIN_SECONDS, to_start=True)
            connection.call_patiently(turn, Waited)

        def begin() -> None:
            guard.dismiss()
            connection.notify(f"job {job} has started on {info.node}; leave the shell to end it")

        if not (info.ended or Attachment(connection, info).run(begin)):
            return info
    return await_end(connection, job)


def _submit(connection: Connection, request: Submit, guard: Guard) -> str:
    connection.prepare_to_submit([request])
    submitted = connection.call(request, Submitted)
    guard.watch([submitted.id])
    if submitted.default_limit:
        connection.notify(f"job {submitted.id}: {submitted.default_limit}")
    return submitted.id


def _request(command: Command | None, options: SubmitOptions, away: str | None) -> Submit:
    given: Any = {key: value for key, value in options.items() if value is not None}
    if refused := next((k for k, it in OPTIONS.items() if given.get(k) and not it.in_shell), None):
        raise InvalidInput(
            f"{flag(refused)} is not for a shell",
            "a shell runs once, on one node; see `taskq submit`",
        )
    defaults = {"gpus": 1} if command else {"gpus": 1, "name": "shell"}
    if away and not command and not given.get("upload"):  # as ssh does; this folder is not there
        given.setdefault("cwd", "~")
    shell = IMAGES_SHELL if "image" in given else [_login_shell()]
    request = build_submission(command or shell, defaults | given, away_home=away)
    require_terminal()
    if "TERM" in os.environ:  # --clean-env would leave editors and pagers without it
        request.environment = request.environment | {"TERM": os.environ["TERM"]}
    return request


def _login_shell() -> str:
    with suppress(KeyError):
        return os.environ.get("SHELL") or pwd.getpwuid(os.geteuid()).pw_shell or "/bin/sh"
    return "/bin/sh"


def _await_turn(connection: Connection, job: str, listener: socket.socket) -> socket.socket | None:
    """The link to the job, or None if it has ended without starting."""
    notes = PendingNotes(connection.notify)
    while True:
        if select.select([listener], [], [], _EXPLAIN_SECONDS)[0]:
            if link := handover.accept(listener):
                return link
            continue
        info = connection.call_patiently(ShowJob(job), JobInfo)
        if info.ended:
            return None
        notes.tell(info)
