"""A stand-in for Volcengine's ML Platform on loopback. It runs jobs as processes.

It checks each signature with code of its own, and each body against the SDK's models.
"""

import hashlib
import hmac
import json
import os
import re
import signal
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.harness.sites import Site

ACCESS_KEY, SECRET_KEY, REGION = "AKLTmadeup", "made-up-secret", "cn-nowhere"
QUEUE, FULL_QUEUE = "q-20240101000000-abcde", "q-full"
GPUS = {"ml.xni3.5xlarge": 1, "ml.large": 8}


class Refusal(Exception):
    """Its arguments are an HTTP status, a code and a message."""


class Volcengine(Site):
    kind = "volcengine"
    waiting = {"ResourceQueueId": FULL_QUEUE}

    def __init__(self, sandbox, monkeypatch):
        super().__init__(sandbox, monkeypatch)
        self.created = {}  # by id
        self.calls = []  # the action of each request that was signed correctly
        self.page_size = 100
        self.throttle = Counter()  # how many more requests to turn away, by action
        self.drop = Counter()  # how many more to obey without a reply
        self.down = False
        self._lock = threading.Lock()
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.site = self
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        sandbox.cleanups.callback(server.server_close)
        sandbox.cleanups.callback(server.shutdown)

        self.endpoint = f"http://127.0.0.1:{server.server_port}"
        self.export(VOLC_ACCESSKEY=ACCESS_KEY, VOLC_SECRETKEY=SECRET_KEY, VOLC_REGION=REGION)
        self.options |= {"endpoint": self.endpoint, "log_folder": sandbox.folder("mount")}
        role = {"RoleName": "worker", "RoleReplicas": 1, "ResourceSpecID": "ml.xni3.5xlarge"}
        self.arguments = {
            "options": {
                "ImageId": "img.test/a:1",
                "ResourceQueueId": QUEUE,
                "TaskRoleSpecs": [role],
            }
        }

    def jobs(self):
        with self._lock:
            return {id: job.status["State"] for id, job in self.created.items()}

    def show(self, remote_id):
        """The body of its CreateJob."""
        return self.created[remote_id].body

    def cancel(self, remote_id):
        with self._lock:
            self.created[remote_id].stop()

    def go_down(self):
        self.down = True

    def come_back(self):
        self.down = False

    def answer(self, action, body):
        with self._lock:
            self.calls.append(action)
            if self.down:
                raise Refusal(503, "ServiceUnavailable", "try again later")
            if self.throttle[action] > 0:
                self.throttle[action] -= 1
                raise Refusal(429, "FlowLimitExceeded", "too many requests")
            _check_shape(body, f"{action}Request")
            result = getattr(self, f"_{action}")(body)
            self.drop[action] -= (dropped := self.drop[action] > 0)
            return None if dropped else result

    def _CreateJob(self, body):
        queue = body["ResourceConfig"]["ResourceQueueId"]
        if queue not in (QUEUE, FULL_QUEUE):
            raise Refusal(404, "ResourceNotFound", f"the queue {queue} does not exist")
        job = _Job(f"t-{len(self.created) + 1:04}", body, start=queue == QUEUE)
        self.created[job.id] = job
        return {"Id": job.id}

    def _ListJobs(self, body):
        jobs = [job for job in self.created.values() if body["NameContains"] in job.body["Name"]]
        return self._page([job.item for job in reversed(jobs)], body)

    def _ListJobInstances(self, body):
        return self._page([{"Status": {"ExitCode": self.created[body["JobId"]].code}}], body)

    def _StopJob(self, body):
        if not self.created[body["Id"]].stop():
            raise Refusal(400, "InvalidState", "the job has ended")
        return {"Id": body["Id"]}

    def _GetInstanceType(self, body):
        if body["Id"] not in GPUS:
            raise Refusal(404, "ResourceNotFound", "no such instance type")
        return {"Id": body["Id"], "GpuCount": GPUS[body["Id"]]}

    def _page(self, items, body):
        if not 10 <= body["PageSize"] <= 100 or body["PageNumber"] < 1:
            raise Refusal(400, "InvalidParameter", "bad page")
        size = min(body["PageSize"], self.page_size)
        return {"Items": items[(body["PageNumber"] - 1) * size :][:size], "TotalCount": len(items)}


class _Job:
    def __init__(self, id, body, *, start):
        self.id, self.body, self.code = id, body, None
        self._status, self._process = {"State": "Queueing"}, None
        if start:
            runtime = body["RuntimeConfig"]
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", runtime["Command"]],
                env={"PATH": "/usr/bin:/bin"} | {v["Name"]: v["Value"] for v in runtime["Envs"]},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._status = {"State": "Running", "StartTime": _now()}

    @property
    def status(self):
        if self._status["State"] == "Running" and self._process.poll() is not None:
            self.code = self._process.returncode
            self._status |= {"State": "Failed" if self.code else "Completed", "EndTime": _now()}
        return dict(self._status)

    @property
    def item(self):
        fields = {name: self.body[name] for name in ("Name", "ResourceConfig")}
        return {"Id": self.id, "Status": self.status, **fields}

    def stop(self):
        if self.status["State"] not in ("Queueing", "Running"):
            return False
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._status |= {"State": "Stopped", "EndTime": _now()}
        return True


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        query = dict(parse_qsl(urlsplit(self.path).query))
        status, reply = 200, {"ResponseMetadata": query}
        try:
            if query["Version"] != "2024-07-01" or not self._is_signed(query, data):
                raise Refusal(401, "SignatureDoesNotMatch", "the signature is wrong")
            reply["Result"] = self.server.site.answer(query["Action"], json.loads(data))
            if reply["Result"] is None:
                return
        except Refusal as refusal:
            status, code, message = refusal.args
            query["Error"] = {"Code": code, "Message": message}
        encoded = json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(encoded)))
            self.end_headers()
            self.wfile.write(encoded)

    def log_message(self, *_):
        pass

    def _is_signed(self, query, data):
        date = self.headers["X-Date"]
        scope = f"{date[:8]}/{REGION}/ml_platform/request"
        form = rf"HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders=(.*), Signature=(.*)"
        if not (claim := re.fullmatch(form, self.headers["Authorization"])):
            return False
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in claim[1].split(";"))
        request = ["POST", "/", urlencode(sorted(query.items())), headers, claim[1], _digest(data)]
        text = "\n".join(["HMAC-SHA256", date, scope, _digest("\n".join(request).encode())])
        key = SECRET_KEY.encode()
        for part in [*scope.split("/"), text]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == claim[2]


def _check_shape(value, kind):
    import volcenginesdkmlplatform20240701 as models

    plain = {"str": (str,), "int": (int,), "bool": (bool,), "float": (int, float)}
    if kind.startswith("list[") and isinstance(value, list):
        for item in value:
            _check_shape(item, kind[5:-1])
    elif (model := getattr(models, kind, None)) and isinstance(value, dict):
        kinds = {wire: model.swagger_types[name] for name, wire in model.attribute_map.items()}
        for field, inner in value.items():
            _check_shape(inner, kinds.get(field, f"known field ({field})"))
    elif type(value) not in plain.get(kind, ()):
        raise Refusal(400, "InvalidParameter", f"{value!r} is not a {kind}")


def _digest(data):
    return hashlib.sha256(data).hexdigest()


def _now():
    return datetime.now(UTC).isoformat()
