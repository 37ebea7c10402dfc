"""The routes. Only the actions change anything: they are POSTs, and need the key."""

import re
from collections.abc import Collection
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import CollectorRegistry
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from taskq import BrokerUnavailable, Client, InvalidInput, TaskqError
from taskq.selection import one_id
from taskq.text import printable
from taskq_cli.web.actions import ACTIONS, Forbidden, Key, check_key, fitting_actions
from taskq_cli.web.graph_layout import graph_view
from taskq_cli.web.guard import Guard
from taskq_cli.web.job_views import job_view, log_view, page_view
from taskq_cli.web.metrics import QueueCollector
from taskq_cli.web.node_views import cluster_view
from taskq_cli.web.project_views import projects_view
from taskq_cli.web.source import Listing, Source
from taskq_cli.web.task_views import tasks_view
from taskq_protocol.errors import KeyRefused, NotReady

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATUS_CODES = {
    InvalidInput: 400,
    Forbidden: 403,
    BrokerUnavailable: 503,
    KeyRefused: 503,
    NotReady: 503,
    TaskqError: 409,
}


def new_app(
    client: Client, token: str, key: Key | None, names: Collection[str], port: int
) -> ASGIApp:
    api = _Api(Source(client), key)
    routes = [
        Route("/api/cluster", api.cluster),
        Route("/api/jobs", api.jobs),
        Route("/api/job", api.job),
        Route("/api/tasks", api.tasks),
        Route("/api/graph", api.graph),
        Route("/api/log", api.log),
        Route("/api/download", api.download),
        Route("/metrics", api.metrics),
        *(Route(f"/api/{each}", partial(api.act, each), methods=["POST"]) for each in ACTIONS),
        *(_file_route(path) for path in _STATIC.iterdir() if path.suffix in _TYPES),
    ]
    app = Starlette(routes=routes, exception_handlers={TaskqError: _refusal})
    return Guard(GZipMiddleware(app, compresslevel=1), token, names, port)


class _Api:
    """Starlette runs these in threads, so one that waits for the broker holds up no other."""

    def __init__(self, source: Source, key: Key | None) -> None:
        self._source = source
        self._key = key
        self._registry = CollectorRegistry()
        self._registry.register(QueueCollector(source))

    def cluster(self, request: Request) -> Response:
        search, page = request.query_params.get("search", ""), _number(request, "page") or 0
        snapshot, age = self._source.snapshot()
        hour = self._source.hour(snapshot.broker)
        projects = projects_view(self._source.projects())
        return _json({**cluster_view(snapshot, hour, search, page), **projects, "age": age})

    def jobs(self, request: Request) -> Response:
        show, *filters = (request.query_params.get(name) or None for name in Listing._fields)
        page, age = self._source.page(Listing(show or "unfinished", *filters))
        return _json({**page_view(page), "age": age})

    def job(self, request: Request) -> Response:
        job, age = self._source.job(_id(request))
        view = {**job_view(job, self._source.diagnosis(job)), "age": age}
        if self._key and job.user == self._source.broker().user:
            view |= {"actions": fitting_actions(job), "key_id": self._key.id}
        return _json(view)

    def tasks(self, request: Request) -> Response:
        show, sort, after = map(request.query_params.get, ("show", "sort", "after"))
        page, age = self._source.tasks(
            _id(request), show or "unfinished", sort or "", after or None
        )
        return _json({**tasks_view(page), "age": age})

    def act(self, action: str, request: Request) -> Response:
        check_key(self._key, request.headers.get("taskq-key"))
        return _json(self._source.act(action, _id(request)))

    def graph(self, request: Request) -> Response:
        whole = self._source.job(_id(request)).value.id.partition("_")[0]
        return _json(graph_view(self._source.graph(whole), whole))

    def log(self, request: Request) -> Response:
        try:
            return _json(log_view(self._source.log(*_which_log(request))))
        except BrokerUnavailable:  # perhaps only the node is slow, and the rest is not stale
            raise TaskqError("the log is slow to arrive") from None
        except NotReady as error:
            raise TaskqError(error.message, error.hint) from None

    def download(self, request: Request) -> Response:
        pieces = self._source.whole_log(*_which_log(request))
        first = next(pieces, b"")  # a refusal has to come before the headers
        return StreamingResponse(
            chain([first], pieces),
            media_type="application/octet-stream",
            headers={"Content-Disposition": f'attachment; filename="{_id(request)}.log"'},
        )

    def metrics(self, request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), media_type=content_type)


def _file_route(path: Path) -> Route:
    """Files are read at the start, so that the page goes on matching us through an upgrade."""
    content = path.read_bytes()

    async def send_file(_: Request) -> Response:
        return Response(content, media_type=_TYPES[path.suffix])

    return Route("/" if path.name == "index.html" else f"/{path.name}", send_file)


def _id(request: Request) -> str:
    return one_id(request.query_params.get("id", ""))


def _which_log(request: Request) -> tuple[str, int | None, int]:
    return _id(request), _number(request, "attempt") or None, _number(request, "rank") or 0


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name, "")
    if not re.fullmatch("[0-9]{0,9}", text):
        raise InvalidInput(f"the {name} must be a whole number")
    return int(text) if text else None


def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, TaskqError)
    status = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
    return _json({"error": error.message, "hint": error.hint}, status)


def _json(value: object, status: int = 200) -> Response:
    return JSONResponse(_spelled_out(value), status)


def _spelled_out(value: object) -> object:
    """Control characters and stray bytes read as they do in the terminal."""
    match value:
        case str():
            return printable(value)
        case list():
            return list(map(_spelled_out, value))
        case dict():
            return {printable(key): _spelled_out(each) for key, each in value.items()}
        case msgspec.Struct():
            return _spelled_out(msgspec.structs.asdict(value))
    return value
