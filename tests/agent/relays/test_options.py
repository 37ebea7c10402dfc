"""Reading option files, and merging options."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from taskq import InvalidInput, Refused
from taskq.relay_options.gathering import gather_options
from taskq.relays import Relays
from taskq_agent.relays.backends.gridengine import options as qsub_options
from taskq_agent.relays.backends.slurm import options as sbatch_options
from taskq_agent.relays.backends.slurm.states import failure_of
from taskq_agent.relays.calls import InDoubt, OverLimit, Unavailable
from taskq_protocol.messages.relays import RelayRequest
from taskq_protocol.slurm.directives import sbatch_directives
from taskq_protocol.slurm.sbatch import read_sbatch, sbatch_arguments

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(encoding, tmp_path):
    for sample in SAMPLES:
        saved = tmp_path / sample.name
        saved.write_text(sample.read_text().strip(), encoding=encoding, newline="\r\n")
        assert gather_options(saved, None) == gather_options(sample, None) != {}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("qos: no\nexclusive: no\nhold: On", {"qos": "no", "exclusive": "false", "hold": "true"}),
        ("kill_on_invalid_dep: yes", {"kill_on_invalid_dep": "yes"}),
        ("Envs: [{Name: NO, Value: off}]", {"Envs.0.Name": "NO", "Envs.0.Value": "off"}),
        ("qos: ~\nproject: null\nnice: 010", {"qos": "", "project": "", "nice": "010"}),
        ("qos\uff1a\u201chigh\u201d\npartition: a\uff0cb", {"qos": "high", "partition": "a,b"}),
        ("gres:\n\xa0\xa0gpu:\t\uff12\t# two", {"gres.gpu": "2"}),
        (
            "comment: 你好\uff0c$USER\uff1a\u201c猫\u201d",
            {"comment": "你好\uff0c$USER\uff1a\u201c猫\u201d"},
        ),
        ("comment: |\n  Note\uff1aa\nqos\uff1ab", {"comment": "Note\uff1aa\n", "qos": "b"}),
        ("comment: 'run #3' # mine\nqos: a #b", {"comment": "run #3", "qos": "a"}),
        ("folder: ${HOME}/x\noutput: $HOME/%j", {"folder": "~/x", "output": "~/%j"}),
    ],
)
def test_file_means_what_its_writer_meant(text, options, tmp_path):
    (tmp_path / "options.yaml").write_text(text)
    assert gather_options(tmp_path / "options.yaml", None) == options


def test_comment_may_be_in_any_encoding(tmp_path):
    file = tmp_path / "options.yaml"
    file.write_text("# 队列配置\npartition: gpu  # 显卡分区\n", encoding="gbk")
    assert gather_options(file, None) == {"partition": "gpu"}
    file.write_text("partition: 显卡\n", encoding="gbk")
    with pytest.raises(InvalidInput, match="partition is not UTF-8"):
        gather_options(file, None)


def test_option_that_would_lose_another_is_refused():
    assert gather_options(None, "export=ALL,A=1") == {"export": "ALL,A=1"}
    for option in (["mem-per-cpu=1G", "mem_per_cpu=2G"], "partition=gpu,qos=high"):
        with pytest.raises(InvalidInput, match=r"twice|also holds"):
            gather_options(None, option)


def test_variables_are_replaced_only_where_their_value_is_known(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("LAB", "vision")
    connection = Mock()
    connection.call.return_value.notes = []
    connection.route.login = None
    relays = Relays(connection)

    relays.add("hpc", "slurm", option=["folder=/scratch/$LAB", "account=${LAB}"])
    assert connection.call.call_args[0][0].spec.options == {
        "folder": "/scratch/vision",
        "account": "vision",
    }
    relays.add("hpc", "slurm", ssh="login", map="$HOME/$LAB=$HOME/proj")
    assert connection.call.call_args[0][0].spec.maps == {"/home/me/vision": "~/proj"}
    for settings, complaint in [
        ({"ssh": "login", "map": "/a=/scratch/$LAB"}, "another value"),
        ({"shared": True, "option": "folder=/scratch/$LAB"}, "another value"),
        ({"map": "/a=~bob/a"}, "cannot tell where ~bob is"),
        ({"map": "/a=/b,/c=/d"}, "two pairs"),
        ({"map": ["/a=/b", "/a=/c"]}, "twice"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            relays.add("hpc", "slurm", **settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_directives_are_read_however_the_script_was_saved(encoding):
    script = "#SBATCH -p gpu # 分区\r\n#SBATCH -N 1\r\ntrue\r\n#SBATCH -N 2".encode(encoding)
    assert sbatch_directives(script) == {"partition": "gpu", "nodes": "1"}


def test_pasted_directives_are_read_or_refused():
    assert sbatch_directives("#SBATCH\xa0--hold".encode()) == {"hold": "true"}
    with pytest.raises(Refused, match="an en dash"):
        sbatch_directives("#SBATCH --exclusive\n#SBATCH \u2013gres=gpu:1".encode())


def test_values_stay_as_they_were_written(tmp_path):
    file = tmp_path / "options.yaml"
    file.write_text(
        "time: 12:00\naccount: 0012\nqos: 1e3\nexclusive: yes\n--mem-per-cpu: 1.50\nl: [a, b]"
    )
    assert gather_options(file, ["l=c", "qos=", "contiguous"]) == {
        "time": "12:00",
        "account": "0012",
        "exclusive": "true",
        "mem_per_cpu": "1.50",
        "l": "c",
        "qos": "",
        "contiguous": "true",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: a is given twice"),
        ("a: 1\n\tb: 2", "line 2"),
        ("partition=gpu", "must hold `key: value`"),
        ("a: &a [*a]", "contain themselves"),
        ("a: !!python/name:os.getcwd", "line 1"),
        ("a: b\0", "not YAML"),
        ("custom_gpu_line: #SBATCH --gpus=1", "put it in quotes"),
        ("mem-per-cpu: 1G\nmem_per_cpu: 2G", "line 2: mem_per_cpu is given twice"),
        ("a: 1\ncomment: run #3", "line 2: #3 starts a comment"),
        ("qos: high# fast", "needs a space before it"),
        ("qos: high\n  time:10", "runs on into line 2"),
        ("gres: {gpu:1}", "with a space"),
        ("qos:high", "with a space"),
        ("gres:\n\tgpu: 1", "not tabs"),
        ("chdir: ~", "the home folder or nothing"),
        ("partition: gpu, qos=high", "also holds qos"),
        ("#SBATCH --partition=gpu", "without #SBATCH"),
    ],
)
def test_bad_file_is_refused_with_its_line(text, words, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=words):
        gather_options(tmp_path / "bad.yaml", None)


@pytest.mark.parametrize(
    ("relay", "directives", "gpus", "expected"),
    [
        ({"gres": "gpu:a100:1,fast:1"}, "", 4, "--gres=fast:1,gpu:a100:4"),
        ({"gpus_per_node": "v100:2"}, "", 1, "--gres=gpu:v100:1"),
        ({"gres": "gpu:1"}, "-G 2", None, "--gpus=2"),
        ({"gres": "gpu:1"}, "--gres=fast:1", None, "--gres=gpu:1,fast:1"),
        ({"gres": "gpu:1", "mem_per_gpu": "1G"}, "", 0, ""),
        ({"gres": "gpu:1", "custom_gpu_line": "#SBATCH --gpus={gpus}"}, "", 3, "--gpus=3"),
        ({"gres": "gpu:1", "custom_gpu_line": "#SBATCH --gpus={gpus}"}, "", None, "--gres=gpu:1"),
        ({"gres": "gpu:1", "custom_gpu_line": "-C a40 -G1"}, "", None, "--constraint=a40 --gpus=1"),
        ({"custom_gpu_line": "-C a40 -G1"}, "", 0, ""),
        ({"exclusive": "true", "requeue": "true", "qos": ""}, "", None, "--exclusive --requeue"),
    ],
)
def test_sbatch_gets_one_request_for_gpus(relay, directives, gpus, expected):
    layers = [sbatch_options.from_options(relay), read_sbatch(directives.split())]
    merged = sbatch_options.merge(layers, RelayRequest(name="job", gpus=gpus), None)
    assert " ".join(sbatch_arguments(merged)) == expected


def test_options_that_would_take_a_job_out_of_taskqs_sight_are_refused():
    job = RelayRequest(name="job")
    for words in (["-a", "1-5"], ["--clusters=other"], ["--wait"]):
        with pytest.raises(Refused, match="cannot pass on"):
            sbatch_options.merge([read_sbatch(words)], job, None)
    with pytest.raises(Refused, match="--array"):
        qsub_options.merge({}, ["-t", "1-5"], job, None, ())


def test_job_unsets_a_relays_qsub_option_with_an_empty_value():
    relay = {"queue": "q_gpu", "resource_spec": "gpu=1", "job_extra.0": "-m e"}
    job = RelayRequest(name="job", options={"resource_spec": "", "job_extra": ""})
    assert qsub_options.merge(relay, [], job, None, ()).arguments == ["-q", "q_gpu"]


def test_qsub_shares_of_a_slot_add_up_to_no_more_than_was_asked():
    relay = {"job_extra": "-pe mpi 3 -soft -l fast=1", "memory_resource": "h_vmem"}
    job = RelayRequest(name="job", gpus=2, mem=3 << 30)
    merged = qsub_options.merge(relay, [], job, 90, ("gpu", "h_vmem"))
    assert " ".join(merged.arguments) == (
        "-pe mpi 3 -l gpu=0.6666,h_vmem=1024M,h_rt=90 -soft -l fast=1 -hard"
    )


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("Unable to contact slurm controller (connect failure)", Unavailable),
        ("Socket timed out on send/recv operation", InDoubt),
        ("Resource temporarily unavailable", OverLimit),
        ("AssocMaxSubmitJobLimit; Job violates accounting/QOS policy", OverLimit),
        ("QOSMaxWallDurationPerJobLimit; Job violates accounting/QOS policy", Refused),
    ],
)
def test_only_a_hopeless_submission_fails(words, kind):
    assert type(failure_of(words)) is kind
