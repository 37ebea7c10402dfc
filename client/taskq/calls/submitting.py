"""From a function and its calls to queued jobs, and their futures."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

from taskq import values
from taskq.bounded import at_most
from taskq.calls import interpreter
from taskq.calls.future import Future, Sent
from taskq.calls.parcel import Calls, Parcel
from taskq.client import Client
from taskq.latest import Latest
from taskq.submit import sending
from taskq.submit.environment import working_folder
from taskq.submit.options import SubmitOptions, read_fields
from taskq.submit.submission import build_submission
from taskq.text import OsText
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.requests import Submit

_ITS_OWN_OPTIONS = ("array", "sweep", "file", "stdin", "input")
_LONGEST_NAME = 64


class Submitter:
    def __init__(self, client: Client, python: OsText | None, options: SubmitOptions) -> None:
        self._client = client
        self._python = None if python is None else values.path("python", python)
        # Every job reads them anew.
        self._options: dict[str, Any] = {
            key: list(value) if isinstance(value, Iterator) else value
            for key, value in options.items()
            if value is not None
        }
        if "max_workers" in options:
            raise InvalidInput("an Executor has no workers", "max_running limits each map")
        for key in self._options.keys() & _ITS_OWN_OPTIONS:
            raise InvalidInput(f"an Executor takes no {key}", "pass arguments to `submit` or `map`")
        self._unchecked_places = set(read_fields(self._options).get("on", ()))

    def prepare(
        self, function: Callable[..., Any], tasks: Iterable[Calls], *, is_array: bool
    ) -> Callable[[], list[Future[Any]]]:
        """Pickles and uploads, which can take long, and returns what then queues the jobs."""
        if not callable(function):
            raise TypeError(f"{type(function).__name__!r} object is not callable")
        hint = "give it a larger chunksize, or a buffersize"
        parcel = Parcel(function, at_most(limits.JOBS_A_REQUEST, tasks, "tasks in a map", hint))
        self._refuse_relays_without_results()
        options: dict[str, Any] = {"name": _name(function)} | self._options
        if is_array:
            options["array"] = f"0-{parcel.count - 1}"
        else:
            options.pop("max_running", None)
        if self._client.away_home and not options.get("upload"):  # this folder is not there
            options.setdefault("cwd", "~")
        return partial(self._queue, self._request(parcel, options), parcel, options)

    def _request(self, parcel: Parcel, options: dict[str, Any]) -> Submit:
        client, away_home = self._client, self._client.away_home
        cwd, upload = working_folder(options.get("cwd")), bool(options.get("upload"))
        order = {
            "key": parcel.key,
            "parcel": parcel.data if parcel.is_small else None,
            "table": parcel.table,
            "is_array": "array" in options,
            "has_ranks": "nodes" in options,
            "path": interpreter.import_path(cwd, upload=upload, away_home=away_home),
        }
        command = interpreter.command(self._python, options, away_home)
        given = cast(SubmitOptions, options | {"stdin": interpreter.job_input(order)})
        request = build_submission(command, given, relays=client.relays.list, away_home=away_home)
        request = client._prepared(Latest(client._connection), request, command)
        payload = None if parcel.is_small else parcel.data
        return sending.with_upload(
            client._connection, request, tree=upload, payload=payload, dry_run=False
        )

    def _queue(self, request: Submit, parcel: Parcel, options: dict[str, Any]) -> list[Future[Any]]:
        client, is_array = self._client, "array" in options
        snapshot = bool(options.get("snapshot")) and not options.get("upload")
        submitted = sending.send(client._connection, request, snapshot=snapshot)
        job = client._queued(request, submitted, options.get("gpus")).id
        ids = [f"{job}_{index}" for index in range(parcel.count)] if is_array else [job]
        return [
            Future(client.job(id), Sent(parcel.key, index, parcel.classes, not is_array))
            for index, id in enumerate(ids)
        ]

    def _refuse_relays_without_results(self) -> None:
        for relay in self._client.relays.list() if self._unchecked_places else ():
            if relay.name in self._unchecked_places and relay.kind == "volcengine":
                raise Refused(
                    f"jobs of the relay {relay.name} have no results, so it cannot run a function",
                    "submit a command there",
                )
        self._unchecked_places = set()


def _name(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    return re.sub(r"[^\w.]", "", name, flags=re.ASCII)[:_LONGEST_NAME] or "call"
