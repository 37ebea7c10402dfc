"""Options and commands as people type and paste them."""

from datetime import date

import pytest

from taskq import InvalidInput
from taskq.selection import one_id, selectors
from taskq.submit.submission import build_submission
from taskq.usage import usage_request


def build(command="true", **options):
    return build_submission(command, options)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("UNSET", raising=False)
    return tmp_path


def test_chinese_keyboard_gives_the_same_numbers_and_lists():
    typed = build(
        gpus="\uff10\u30025",
        gpu_model="A100\uff0cH100",
        exclude_gpus="\uff10\u3001gpu2\uff1a3",
        resource="licence\uff1d\uff12",
        array="0\u20133\uff052",
        after="1\uff0c2\u200b",
        env="A\uff1d你好\uff0c世界",
    )
    assert typed == build(
        gpus=0.5,
        gpu_model=["A100", "H100"],
        exclude_gpus="0,gpu2:3",
        resource="licence=2",
        array="0-3%2",
        after=[1, 2],
        env={"A": "你好\uff0c世界"},
    )
    assert (one_id("\uff11\uff12"), selectors("100,200")) == ("12", ["100", "200"])


@pytest.mark.parametrize("start", ["~", "$HOME", "${HOME}"])
def test_paths_take_a_tilde_and_variables(start, home):
    (home / "tasks").write_text("echo a")
    (home / "slurm.yaml").write_text("qos: high")
    paths = {"file": "tasks", "options": "slurm.yaml", "cwd": "work", "output": "{id}.log"}
    request = build(None, **{option: f"{start}/{name}" for option, name in paths.items()})
    assert (request.spec.cwd, request.spec.output) == (f"{home}/work", f"{home}/{{id}}.log")
    assert request.spec.options == {"qos": "high"}
    assert request.array.variations[0].shell_text == "echo a"


def test_env_takes_a_tilde_where_a_shell_would_and_keeps_other_text(home):
    kept = {"A": "a=1,B=2", "B": "-j4 V=1", "C": "info,db=debug", "D": "host:~/x", "E": "${HOME}"}
    env = build(env=["X=~/y:~/z", *(f"{name}={value}" for name, value in kept.items())]).spec.env
    assert env == {"X": f"{home}/y:{home}/z", **kept}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("slurm-%j.out", "slurm-{id}.out"),
        ("%x/%A_%a.log", "{name}/{id}.log"),
        ("top5%acc-100%-%e4%ad.log", "top5%acc-100%-%e4%ad.log"),
    ],
)
def test_output_takes_slurms_patterns(typed, meant):
    assert build(output=typed).spec.output == meant


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"output": "logs/%a.log"}, "nothing replaces %a"),
        ({"output": "logs/{index}.log"}, r"nothing replaces \{index\}"),
        ({"output": "logs/{{id}}.log"}, "nothing replaces"),
        ({"output": "$TASKQ_JOB_ID.log"}, r"nothing replaces \$TASKQ_JOB_ID"),
        ({"output": "$UNSET/a.log"}, r"--output: \$UNSET is not set"),
        ({"cwd": "${UNSET}/a"}, "--cwd: .* is not set"),
        ({"cwd": "runs/{id}"}, "--cwd: nothing replaces"),
        ({"name": "run-{id}"}, "--name: nothing replaces"),
        ({"env": "A=1,B=2"}, "second variable"),
        ({"env": "A=1 B=2"}, "second variable"),
        ({"env": ["A=1", "A=2"]}, "A is given twice"),
        ({"env": "PATH=/x:$PATH"}, r"nothing replaces \$PATH"),
        ({"env": "SEED=$TASKQ_ARRAY_INDEX"}, "nothing replaces"),
        ({"gpus": "0,1"}, "not the list 0,1"),
        ({"mem": "0"}, "does not mean all"),
        ({"priority": "12_3"}, "whole number"),
        ({"array": "1-1,000"}, "write 1000"),
        ({"after": "1,024"}, "write 1024"),
        ({"hold": "false"}, "True or False"),
        ({"options": ""}, "--options is empty"),
    ],
)
def test_option_with_another_meaning_is_refused(options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        build(**options)


@pytest.mark.parametrize(
    ("command", "options", "complaint"),
    [
        (["train", "--seed", "$TASKQ_ARRAY_INDEX"], {}, "without a shell"),
        (["bash", "a.sh", "${SLURM_ARRAY_TASK_ID}"], {}, "without a shell"),
        ("train --seed $SLURM_ARRAY_TASK_ID", {"array": "0-3"}, r"write \$TASKQ_ARRAY_INDEX"),
        (["train", "--seed={index}"], {"array": "0-3"}, r"write \$TASKQ_ARRAY_INDEX"),
        ("train --seed {id}", {"array": "0-3"}, r"write \$TASKQ_ARRAY_INDEX"),
        (["train", "--out", "runs/{id}"], {}, r"write \$TASKQ_JOB_ID"),
        (["train", "--lr", "{lr}"], {}, "add --sweep lr="),
        (["python", "train.py", "--gpus", "2"], {}, "put --gpus 2 before the program"),
        (["/data/taskq-demo/train", "--gpus=2"], {}, "put --gpus 2 before the program"),
        (["export", "--format", "{format}"], {}, "add --sweep format="),
        (["train", "--batch\u2011size", "8"], {}, "a non-breaking hyphen"),
        ("train lr=1e\u22123", {}, "a minus sign"),
        (["train", "\u2013lr", "1"], {}, "an en dash"),
        (["train", "\u2014lr=1"], {}, "an em dash"),
        (["train", "--lr\uff1d1"], {}, "fullwidth equals sign"),
        (["python", "a.py\xa0--lr", "1"], {}, "no-break space"),
        (["train", "--out", "runs\u200b"], {}, "zero width space"),
        (["train", "\u201ca", "cat\u201d"], {}, "quotation mark"),
        (["train", "--out", "\u201cruns/a\u201d"], {}, "quotation mark"),
        ("train \u2013lr 1", {}, "an en dash"),
        ("train a\u3000b", {}, "ideographic space"),
        ("train --prompt \u201c一只 猫\u201d", {}, "quotation mark"),
        ("prepare\uff1bpython a.py", {}, "fullwidth semicolon"),
        ("train \uff5c tee log", {}, "fullwidth vertical line"),
    ],
)
def test_command_that_would_not_do_what_it_says_is_refused(command, options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        build(command, **options)


@pytest.mark.parametrize("array", [None, "0-3"])
@pytest.mark.parametrize(
    "command",
    [
        ["gen", "--prompt", "你好\uff0c世界\uff1b\u201c猫\u201d\u3000\uff11\u2014\u2014好"],
        [
            "gen",
            "\u201c你好\u201d",
            "\u2014\u2014鲁迅",
            "A\uff0cB",
            "it\u2019s 1\u20135",
            "\u201cHi\u201d",
        ],
        ["gen", "\U0001f468\u200d\U0001f4bb", "10\xa0km"],
        [
            "gen",
            '{"id": {"index": 1}}',
            "https://example.org/{id}",
            "${HOME}",
            "${oc.env:TASKQ_JOB_ID}",
        ],
        ["python", "-c", 'for id in range(3): print(f"{id}")'],
        ["find", ".", "-exec", "ls", "{}", ";"],
        ["xargs", "-I", "{id}", "echo", "{id}"],
        ["bash", "-lc", "echo $TASKQ_ARRAY_INDEX"],
        ["date", "+%j"],
        ["jq", "{id}", "a.json"],
        "jq {id} a.json",
        ["make", "OUT=${TASKQ_JOB_ID}"],
        ["python", "-c", 'print(expandvars("$TASKQ_JOB_ID"))'],
        ["nsys", "profile", "-o", "report_%q{TASKQ_ARRAY_INDEX}", "train"],
        ["gen", "--name-pattern", "img_{index}.png", "out_template=data/{id}/a.jpg"],
        ["gen", "--prompt", "\u2014Hola amigo, dijo"],
        ["sbatch", "--gpus", "2", "a.sh"],
        ["ssh", "gpu2", "python", "a.py", "--gpus=2"],
        "awk '{print $1} {id}' a; date +%j; echo ${HOME} {a,b} \"{id}\"",
        "echo ${SLURM_ARRAY_TASK_ID:-0} '$SLURM_ARRAY_TASK_ID'",
        "SLURM_ARRAY_TASK_ID=$TASKQ_ARRAY_INDEX; echo $SLURM_ARRAY_TASK_ID",
        "gen --prompt 你好\uff0c世界\uff1b\u201c猫\u201d\u3000好 # a \u2013b",
        "gen 'a \u2013b\xa0c' \"\u201ca b\u201d\" <<E\na\uff1bb c\nE",
    ],
)
def test_text_is_neither_refused_nor_altered(command, array):
    argv = build(command, array=array).spec.command
    assert (argv[-1] if isinstance(command, str) else list(argv)) == command


def test_slurm_option_may_hold_keys_of_its_own():
    options = {"gpu_freq": "medium,memory=high", "distribution": "block,plane=4"}
    assert build(option=options).spec.options == options


def test_usage_takes_days_as_they_are_written():
    assert usage_request("2020/1/31", "\uff12020-02-01", None, None, None).first == date(
        2020, 1, 31
    )
    for since, user, complaint in [
        ("3m", None, "minutes or months"),
        ("01/02/2020", None, "not a day"),
        ("7d", "alice,bob", "one user's name"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            usage_request(since, None, None, user, None)
