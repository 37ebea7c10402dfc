"""Reading option files, and merging options."""

from pathlib import Path

import pytest

from taskq import InvalidInput, Refused
from taskq.option_files import gather_options
from taskq_agent.relays.backends import qsub_options, sbatch_options
from taskq_agent.relays.backends.slurm_words import failure_of
from taskq_agent.relays.calls import InDoubt, OverLimit, Unavailable
from taskq_protocol.relays import RelayRequest

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(encoding, tmp_path):
    for sample in SAMPLES:
        saved = tmp_path / sample.name
        saved.write_text(sample.read_text().strip(), encoding=encoding, newline="\r\n")
        assert gather_options(saved, None) == gather_options(sample, None) != {}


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
        ({"exclusive": "true", "requeue": "true", "qos": ""}, "", None, "--exclusive"),
    ],
)
def test_sbatch_gets_one_request_for_gpus(relay, directives, gpus, expected):
    layers = [sbatch_options.from_options(relay), sbatch_options.from_words(directives.split())]
    merged = sbatch_options.merge(layers, RelayRequest(name="job", gpus=gpus), None)
    assert " ".join(sbatch_options.to_arguments(merged)) == expected


def test_options_that_would_take_a_job_out_of_taskqs_sight_are_refused():
    job = RelayRequest(name="job")
    for words in (["-a", "1-5"], ["--clusters=other"], ["--wait"]):
        with pytest.raises(Refused, match="cannot pass on"):
            sbatch_options.merge([sbatch_options.from_words(words)], job, None)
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
