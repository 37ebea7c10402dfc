"""`taskq web` over plain HTTP: who gets in, what they see, and how it starts and stops."""

import re
import signal
import socket
import stat
import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from tests.cli.web.metrics import DOCUMENTED, MANUAL, OF_HEADS, promtool, served
from tests.harness import eventually, until
from tests.harness.accounts import ME
from tests.harness.daemons import write_config
from tests.harness.requirements import require_root
from tests.harness.shell import TASKQ, Shell


def test_every_path_needs_the_token_and_a_known_host_name(cluster, serve):
    site = serve(cluster.shell, "--allow-host", "GPUs.example.org")
    for path in ("/", "/main.js", "/metrics", "/api/jobs", "/api/download?id=1", "/nothing"):
        assert site.request(path).status == 401
    for wrong in ("", site.token[:-1], site.token + "x", "%C3%A9"):
        assert site.request(f"/?token={wrong}").status == 401
        assert site.request("/", Authorization=f"Bearer {wrong}").status == 401
        assert site.request("/", Cookie=f"taskq-{site.port}={wrong}").status == 401

    entry = site.request(f"/?token={site.token}", Cookie=f"taskq-{site.port}=from-before")
    assert (entry.status, entry.headers["Location"]) == (303, "./")
    cookie = entry.headers["Set-Cookie"].partition(";")[0]
    page = site.request("/", Cookie=cookie)
    assert page.status == 200
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert site.request("/api/jobs", "POST", Cookie=cookie).status == 405
    assert site.get("/../app.py").status == 404

    for host in ("localhost:8000", "x.localhost", "127.0.0.1", "[::1]:80", "gpus.example.org."):
        assert site.get("/", Host=host).status == 200
    for host in ("example.org", f"localhost.example.org:{site.port}", "127.0.0.1.example.org", ""):
        assert site.get("/", Host=host).status == 421

    for query in ("job?id=x", "log?id=1&rank=-1", "jobs?show=x", "jobs?show=ended&after=99"):
        assert site.get(f"/api/{query}").status == 400
    code, stderr = site.stop(signal.SIGINT)
    assert code == 130
    assert stderr.startswith("note: ")
    assert stderr.count("\n") == 1


def test_a_user_sees_the_queue_but_not_the_log_of_another(cluster, sandbox, serve):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cluster.reconfigure(listen=f"tcp://127.0.0.1:{port}")
    cluster.add_node()
    error = "ModuleNotFoundError: No module named 'hunter2'"
    job = cluster.submit("echo $WORD; false", env={"WORD": error}).wait()
    bob = Shell(sandbox, sandbox.folder("bob"))
    bob.taskq("login", cluster.client.admin.invite("bob"))
    site = serve(bob)

    assert site.api("cluster")["user"] == "bob"
    assert [row["id"] for row in site.api("jobs")["lately_ended"]] == [job.id]
    assert "hunter2" not in site.get(f"/api/job?id={job.id}").text
    for what in ("log", "download"):
        assert site.api(what, id=job.id)["error"] == f"job {job.id} belongs to {ME}"
    assert "hunter2" in dict(serve(cluster.shell).api("job", id=job.id)["facts"])["cause"]


def test_metrics_give_the_queue_and_each_gpu(cluster, site, gate):
    node = cluster.add_node("gpu1", gpus=["gpu", "gpu unsupported=util"])
    until(cluster.submit(gate.command, gpus=1, exclude_gpus="1"), state="running")
    cluster.submit("true", gpus=2)
    with node.gpus.changed(0, util=75, temp=61), node.outside_process(gpu=1, memory="2G"):
        eventually(lambda: node.info().gpus[0].temperature == 61)
        families = list(text_string_to_metric_families(site.get("/metrics").text))

    def values(name, label):
        (family,) = [each for each in families if each.name == f"taskq_{name}"]
        return {sample.labels[label]: sample.value for sample in family.samples if sample.value}

    assert values("jobs", "state") == {"running": 1, "pending": 1}
    assert values("gpus", "state") == {"allocated": 1, "foreign": 1}
    assert values("user_gpus", "user") == {ME: 1}
    assert values("node_up", "node") == {"gpu1": 1}
    assert values("gpu_utilization_ratio", "gpu") == {"0": 0.75}
    assert values("gpu_temperature_celsius", "gpu") == {"0": 61, "1": 35}
    assert values("gpu_memory_used_bytes", "gpu") == {"1": 2 << 30}


def test_promtool_accepts_the_metrics_and_what_the_manual_shows(cluster, site, gate):
    cluster.add_node("gpu1", gpus=["gpu", "gpu unsupported=util"])
    write_config(cluster.home, projects={"vision": {"gpus": 1, "max_gpus": 2, "gpu_hours": 9}})
    cluster.client.admin.reload()
    cluster.client.book("gpu1:1", until="1h", for_="vision")
    until(cluster.submit(gate.command, gpus=1), state="running")
    assert served(site) == DOCUMENTED - OF_HEADS

    config, rules = cluster.work / "prometheus.yml", cluster.work / "rules.yml"
    config.write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    promtool("config", "--syntax-only", config)
    query = re.search(r"^max_over_time.*", MANUAL, re.MULTILINE)[0]
    rules.write_text(f"groups: [{{name: taskq, rules: [{{alert: Idle, expr: '{query}'}}]}}]")
    promtool("rules", rules)


def test_a_large_array_is_paged_as_it_is_and_sorted_as_a_whole(cluster, site):
    array = cluster.submit("echo {size}", sweep={"size": range(2100)}, wait_for_node=True)
    cluster.client.cancel(f"{array.id}_7")

    def sizes(**fields):
        page = site.api("tasks", id=array.id, **fields)
        return [int(task["cells"][0]) for task in page["tasks"]], page["next"]

    assert sizes(after=sizes()[1])[0] == list(range(25, 50))
    assert sizes(sort="-params.size") == (list(range(2099, 2074, -1)), "25")
    assert sizes(sort="params.size", after=2075) == (list(range(2075, 2100)), None)
    assert sizes(show="ended") == sizes(show="ended", sort="result.gone") == ([7], None)


def test_a_search_pages_back_from_the_newest(cluster, site):
    jobs = cluster.client.submit_many(["true"] * 30, name="Tråin?-big", wait_for_node=True)
    cluster.submit("true", name="tråins-big", wait_for_node=True)
    cluster.client.cancel(jobs[0])
    first = site.api("jobs", name="TRÅIN? big")
    second = site.api("jobs", name="TRÅIN? big", after=first["next"])
    assert [row["id"] for row in first["jobs"] + second["jobs"]] == [job.id for job in jobs[::-1]]
    assert [row["id"] for row in site.api("jobs", name="t*g", show="ended")["jobs"]] == [jobs[0].id]
    assert site.api("jobs", name="x" * 2000)["jobs"] == []


def test_ended_jobs_are_paged_from_the_newest_and_a_log_downloads_whole(cluster, node, site):
    held = cluster.client.submit_many(["true"] * 30, hold=True)
    cluster.client.cancel(held[1:])
    cluster.client.cancel(held[0])
    last = cluster.submit("seq 100000; exit 3").wait()

    first = site.api("jobs", show="ended")
    second = site.api("jobs", show="ended", after=first["next"])
    ids = [row["id"] for row in first["jobs"] + second["jobs"]]
    assert ids[:2] == [last.id, held[0].id]
    assert sorted(map(int, ids)) == list(range(1, 32))
    assert second["next"] is None
    assert [row["detail"] for row in site.api("jobs", show="failed")["jobs"]] == ["exit 3"]
    assert site.get(f"/api/download?id={last.id}").text.split() == list(map(str, range(1, 100001)))


def test_a_token_file_is_made_private_and_outlasts_a_restart(cluster, serve):
    path = cluster.work / "token"
    token = serve(cluster.shell, "--token-file", path).token
    assert path.read_text() == f"{token}\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    path.write_text(f"{token}\r\n", encoding="utf-8-sig")
    path.chmod(0o644)
    again = serve(cluster.shell, "--token-file", path)
    assert again.token == token
    assert "every user can read the token" in again.stop(signal.SIGTERM)[1]

    path.write_text("short")
    refused = cluster.taskq("web", "--listen", "0", "--token-file", path, check=False)
    assert "does not hold a token" in refused.stderr
    assert path.read_text() == "short"


def test_what_keeps_it_from_starting_is_named(personal):
    def failure(*options, **settings):
        done = personal.taskq("web", *options, check=False, **settings)
        assert not done.stdout
        return done.returncode, done.stderr.splitlines()[0]

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = f"error: port {port} is taken, perhaps by another `taskq web`"
        assert failure("--listen", f"127.0.0.1:{port}") == (1, error)
    assert failure("--listen", "here") == (2, "error: 'here' is not an address to listen on")

    (personal.work / "sitecustomize.py").write_text("import sys; sys.modules['uvicorn'] = None")
    bare = {"PYTHONPATH": str(personal.work)}
    assert failure(env=bare) == (1, "error: `taskq web` needs the web extra")
    hint = personal.taskq("web", check=False, env=bare).stderr.splitlines()[1]
    assert hint.startswith(f"hint: run: {sys.prefix}/bin/python")
    assert hint.endswith(" -m pip install prometheus_client starlette uvicorn")
    assert personal.process() is None


def test_an_address_beyond_loopback_gets_a_warning(cluster):
    require_root()
    command = ["unshare", "--net", TASKQ, "web", "--listen", "*:7571"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        link = server.stdout.readline().decode()
        server.terminate()
        assert link.startswith(f"http://{socket.gethostname()}:7571/?token=")
        assert server.stderr.readline().startswith(b"warning: other machines can reach")


def test_an_open_page_leaves_a_stopped_server_stopped(personal, serve):
    site = serve(personal.shell)
    assert site.get("/api/jobs").status == 200
    personal.taskq("server", "stop")
    eventually(lambda: site.get("/api/cluster").status == 503)
    assert personal.process() is None
