"""Numbers, files and expansions past their limits are refused where they enter, by name."""

import json
import resource
import sqlite3
from contextlib import closing
from datetime import timedelta
from itertools import count, repeat

import pytest
from msgspec.structs import replace

from taskq.relay_options.gathering import gather_options
from taskq.submit.sweeps import parse_sweep
from taskq.submit.task_file import parse_tasks
from taskq_agent.relays.backends.gridengine import options as qsub_options
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Template
from taskq_cli.output import to_json
from taskq_protocol import limits
from taskq_protocol.errors import ConfigError, InvalidInput, TaskqError
from taskq_protocol.host.config import load_config
from taskq_protocol.host.home import Home
from taskq_protocol.messages import administration, requests
from taskq_protocol.messages.relays import RelayRequest
from taskq_protocol.messages.specs import ArraySpec, Variation
from taskq_protocol.wire import codec
from tests.harness import until
from tests.harness.wire import Wire, plain, submission

LAUGHS = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(20)
)


def within_a_gibibyte():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


def test_commands_name_the_limit(cluster):
    for words, limit in [
        ("submit --time 9999999d true", "100 years"),
        (f"submit --grace {'9' * 400}s true", "100 years"),
        ("update 1 --time 9999999999:00:00", "100 years"),
        ("usage --since 9999999d", "100 years"),
        (f"submit --mem {'9' * 20}T true", "909T"),
        ("submit --gpus 99999999 --wait-for-node true", "10,000"),
        (f"logs 1 --tail {'9' * 30}", "1,000,000,000,000,000"),
        (f"cancel 1-{'9' * 30}", "15 digits"),
    ]:
        refused = cluster.taskq(*words.split(), check=False)
        assert (refused.returncode, limit in refused.stderr) == (2, True), refused


def test_python_names_the_limit_and_reads_nothing_endless(cluster):
    for options, limit in [
        ({"time": timedelta.max}, "100 years"),
        ({"cpus": -(10**5000)}, "at least 0"),
        ({"gpus": 10**5000}, "10,000"),
        ({"after": count(1)}, "200,000 ids"),
        ({"after": 10**5000}, "15 digits"),
        ({"array": "9" * 30}, "15 digits"),
        ({"exclude_gpus": range(5000)}, "1,024"),
        ({"env": repeat("A=1")}, "10,000"),
        ({"option": repeat("a=1")}, "10,000"),
        ({"sweep": {"k": count()}}, "200,000"),
        ({"sweep": "k=" + ",".join(["1..200000"] * 10_000)}, "200,000"),
        ({"sweep": f"k=1..{'9' * 30}"}, "15 digits"),
        ({"sweep": {"k": ["v" * 100_000]}}, "longer than 2M"),
    ]:
        with pytest.raises(InvalidInput, match=limit):
            cluster.submit(["echo", "{k}" * 100_000], **options)
    with pytest.raises(InvalidInput, match="262,144 words"):
        cluster.submit(repeat("x"))
    assert cluster.client.jobs(all=True) == []


def test_broker_names_the_limit_to_a_client_that_checks_nothing(cluster, sandbox):
    def job(array=None, **fields):
        request = submission("true", wait_for_node=True, array=array)
        return replace(request, spec=replace(request.spec, **fields))

    wire, ages = Wire(sandbox, cluster.home / "broker.sock"), float(limits.NUMBER)
    for request, limit in [
        (job(time_limit=ages), "100 years"),
        (requests.SubmitMany(environments=[{}], entries=[(job(grace=ages), 0)]), "100 years"),
        (requests.Update(ids=["1"], time_limit=ages), "100 years"),
        (requests.Retry(ids=["1"], gpus=10**9), "10,000 GPUs"),
        (administration.Prune(ages), "100 years"),
        (job(ArraySpec([0], [Variation("x", 10**9)])), "10,000 GPUs"),
        (job(gpu_models=("a",) * 5000), "1,024"),
        (job(ArraySpec([0], sweep={"k": ["v" * 10**6]}), command=("{k}" * 10**5,)), "than 2M"),
        (plain(requests.Ping()) | {"extra": [[0] * 10**6] * 5}, "4,000,000 values"),
    ]:
        with pytest.raises(TaskqError, match=limit):
            wire.call(request)


def test_wrong_files_are_refused_in_little_memory(cluster):
    files = {
        "table.csv": b"1,0.25,cat\n" * 5_500_000,
        "small.csv": b"1,0.25,cat\n" * 250_000,
        "records.jsonl": (b'{"text": "' + b"word " * 200 + b'"}\n') * 60_000,
        "blank": b"\r" * 30_000_000,
        "laughs.yaml": LAUGHS.encode(),
        "deep.yaml": b"a: " + b"[" * 100_000,
    }
    for name, data in files.items():
        (cluster.work / name).write_bytes(data)
    with open(cluster.work / "model.pt", "wb") as sparse:
        sparse.truncate(2 << 30)
    for words, limit in [
        ("submit -f table.csv", "32M"),
        ("submit -f small.csv", "200,000 tasks"),
        ("submit -f records.jsonl", "32M"),
        ("submit -f blank", "1,000,000 lines"),
        ("submit -f /dev/zero", "32M"),
        ("submit --options model.pt true", "512K"),
        ("relay add far --kind slurm --options /dev/zero", "512K"),
        ("submit --options laughs.yaml true", "10,000 values"),
        ("submit --options deep.yaml true", "32 deep"),
    ]:
        refused = cluster.taskq(*words.split(), check=False, preexec_fn=within_a_gibibyte)
        assert (refused.returncode, limit in refused.stderr) == (2, True), refused
    cluster.broker.stop()
    assert "not a sound backup" in cluster.taskq("restore", "/dev/zero", check=False).stderr


def test_a_row_of_a_wide_table_does_not_exhaust_the_shell_parser(cluster):
    (cluster.work / "row").write_text(f"sh {'a|' * 40_000}!\n")
    cluster.taskq("submit", "-f", "row", "--wait-for-node", preexec_fn=within_a_gibibyte)


def test_a_redirection_alone_is_a_command(cluster, node):
    (cluster.work / "tasks").write_text("cd . && sh -c true; > first;0\n> second; cd . && ls;0\n")
    assert cluster.submit(file="tasks").wait().state == "succeeded"
    assert {"first", "second"} <= {path.name for path in cluster.work.iterdir()}


def test_long_runs_of_one_character_hang_and_crash_no_parser(tmp_path):
    """Each of these would take hours if its time grew with the square of its length."""
    parse_tasks(b"python " + b"word " * 400_000, "tasks")
    parse_tasks(b"python x;" + b" " * 1_000_000 + b"y", "tasks")
    with pytest.raises(InvalidInput):
        parse_tasks(b"if true; then echo " + b"x" * 200_000, "tasks")
    parse_sweep("k=a" + ";" * 300_000 + "!", ["echo", "{k}"], [], here=True)
    (tmp_path / "tabs.yaml").write_text("k: 'a" + "\t" * 400_000 + "b'")
    gather_options(tmp_path / "tabs.yaml", None)
    words = ["-pe", "smp", "9" * 5000]
    assert qsub_options.merge({}, words, RelayRequest(name="n"), None, ()).arguments == words


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ('[broker]\nlost_after = "9999999d"', "100 years"),
        ('[agent]\nmem = "9999T"', "909T"),
        ("#" * 100_000, "64K"),
        ("a = " + "[" * 5000, "too deep"),
    ],
    ids=lambda text: text[:20],
)
def test_config_names_the_limit(tmp_path, text, limit):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ConfigError, match=limit):
        load_config(tmp_path / "config.toml")


@pytest.mark.on_sqlite
def test_what_the_last_release_stored_is_still_listed(cluster, gate):
    cluster.add_node(cpus=1)
    running = cluster.submit(gate.command, time="100y", grace="100y")
    until(running, state="running")
    waiting, swept = cluster.submit("true"), cluster.submit(["echo", "{k}"], sweep="k=a,b")
    assert waiting.info().expected_start.year > 2200

    cluster.broker.stop()
    with closing(sqlite3.connect(Home.at(cluster.home).ledger)) as db, db:
        (record,) = db.execute("SELECT record FROM jobs WHERE number = 1").fetchone()
        job = replace(codec.unpack(record, Job), time_limit=9999999 * 86400.0)
        db.execute("UPDATE jobs SET record = ? WHERE number = 1", (codec.pack(job),))
        (record,) = db.execute("SELECT template FROM submissions WHERE number = 3").fetchone()
        template = codec.unpack(record, Template)
        spec = replace(template.spec, command=("echo", "{k}" * 10**5))
        template = replace(template, spec=spec, sweep={"k": ["a" * 10**6, "b"]})
        db.execute("UPDATE submissions SET template = ? WHERE number = 3", (codec.pack(template),))
    cluster.broker.start()

    until(waiting, reason="resources")
    assert [job["id"] for job in cluster.shell.json("list")] == ["1", "2", "3_0", "3_1"]
    for words in ("list", "show 1", "show 2", "nodes"):
        cluster.taskq(*words.split(), env={"TZ": "Pacific/Kiritimati"})
    gate.open()
    swept.wait()
    assert "too long" in cluster.client.job(f"{swept}_0").logs()


def test_streamed_listing_is_the_json_of_the_whole(cluster):
    assert cluster.taskq("list", "--json").stdout == "[]\n"
    odd = ["echo", "caf\udce9 é", ', "dependencies": []', '\n    "dependencies": []']
    first = cluster.submit(odd, array="1-3", wait_for_node=True, gpus=0.00001)
    cluster.submit("true", array="1-600", after=[f"{first}_1", f"{first}_2"], wait_for_node=True)
    cluster.submit("true", array="1-2", after=first, wait_for_node=True)
    cluster.submit("true", wait_for_node=True)
    jobs = cluster.client.jobs()
    assert [len(job.dependencies) for job in jobs] == [0] * 3 + [2] * 600 + [1] * 2 + [0]
    assert cluster.taskq("list", "--json").stdout == to_json(jobs) + "\n"
    with cluster.shell.start("list", "--json", "--loop", "60") as looping:
        line = looping.stdout.readline()
        looping.terminate()
    assert json.loads(line) == json.loads(to_json(jobs))
    assert cluster.taskq("list", "99", "--json", check=False).stdout == ""
