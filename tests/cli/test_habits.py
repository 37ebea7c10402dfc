"""Command lines that are refused before anything is started."""

import shlex

import pytest

from taskq_cli.habits import find_habit
from taskq_cli.main import run


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and returns its complaint."""
    monkeypatch.setenv("TASKQ_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def refused(typed):
        code = run(shlex.split(typed))
        stdout, stderr = capsys.readouterr()
        assert (code, stdout, list(tmp_path.iterdir())) == (2, "", [])
        return stderr

    return refused


@pytest.mark.parametrize(
    ("typed", "corrected"),
    [
        ("submit -c bash train.sh -n 2", "submit -c 'bash train.sh' -n 2"),
        ("submit --hold -c python -u train.py", "submit --hold -c 'python -u train.py'"),
        ("run -c 8 python train.py", "run --cpus 8 python train.py"),
        ("submit -n1 -e 0 1 2 python train.py", "submit -n1 -e 0,1,2 python train.py"),
        ("submit --after 1 last true", "submit --after 1,last true"),
        ("submit python a.py --after last", "submit --after last python a.py"),
        ("submit --after 1 2_3 true", "submit --after 1,2_3 true"),
        ("--personal submit --gres=gpu:2 true", "--personal submit --gpus 2 true"),
        ("submit -N 2 true", "submit --nodes 2 true"),
        ("submit 'python train.py'", "submit -c 'python train.py'"),
        ("submit SEED=1 python train.py", "submit --env SEED=1 python train.py"),
        ("submit CUDA_VISIBLE_DEVICES=2,3 python a.py", "submit --gpus 2 python a.py"),
        ("submit --gres=gpu:a100:2 true", "submit --gpu-model a100 --gpus 2 true"),
        ("submit --gpus a100:2 true", "submit --gpu-model a100 --gpus 2 true"),
        ("submit -t 30 true", "submit --time 30m true"),
        ("submit --on hpc -p gpu true", "submit --on hpc --option partition=gpu true"),
        ("submit -o a.log -e err.log true", "submit -o a.log true"),
        ("submit --array 1 2 3 true", "submit --array 1,2,3 true"),
        ("submit --sweep k=1 k=2 true", "submit --sweep k=1,2 true"),
        ("submit --sweep k=a, b true", "submit --sweep k=a,b true"),
        ("submit --sweep k=1 2 3 true", "submit --sweep k=1,2,3 true"),
        ("submit --sweep a=1,2 b=3,4 true", "submit --sweep a=1,2 --sweep b=3,4 true"),
        ("submit $ python a.py", "submit python a.py"),
        ("submit -c '$ python a.py'", "submit -c 'python a.py'"),
        ("submit python a.py '|' cat '>' out", "submit -c 'python a.py | cat > out'"),
        ("submit python a.py --after 12 -v", "submit --after 12 python a.py -v"),
    ],
)
def test_habit_is_refused_with_the_corrected_command(refused, typed, corrected):
    assert refused(typed).endswith(f"\nhint: write: taskq {corrected}\n")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("ls", "did you mean `taskq list`?"),
        ("server strat", "did you mean `taskq server start`?"),
        ("submit --gpsu 1 true", "did you mean --gpus?"),
        ("submit --cpus many true", "--cpus takes a whole number, not 'many'"),
        ("submit", "there is no command to run"),
        ("list --personal", "it goes before the command"),
        ("list -s waiting", "use pending, running"),
        ("status", "ID is missing"),
        ("wait --any", "ID is missing"),
        ("wait --all 1", "--all cannot be combined with ids"),
        ("cancel -u ann 1", "--user cannot be combined with ids"),
        ("list last --csv -l 1", "--csv cannot be combined with --loop"),
        ("usage --csv --json", "--csv cannot be combined with --json"),
        ("graph 1 --dot --json", "--dot cannot be combined with --json"),
        ("reload --check --json", "--check cannot be combined with --json"),
        ("backup .", "'.' is not a file"),
        ("cancel --all --tree", "--tree takes ids"),
        ("logs --rank every", "or `all`"),
        ("cancel", "give ids, --all or --state"),
        ("wait 1 --timeout 5", "give a unit"),
        ("submit --array 1 --array 2 true", "--array 1 and --array 2 set the same thing"),
        ("submit --gpus=1 -n4 true", "for CPUs use --cpus"),
        ("list -u alice -u bob", "set the same thing"),
        ("list -u alice,bob", "one user's name"),
        ("submit --name --hold true", "--name has no value"),
        ("submit --after '' true", "'' is not a job id"),
        ("submit -output a.log true", "did you mean --output?"),
        ("submit -gpus 2 true", "did you mean --gpus?"),
        ("submit -o=a.log true", "write -o a.log"),
        ("submit \u2013gpus 2 true", "an en dash"),
        ("submit --gpus\xa02 true", "a no-break space"),
        ("cancel 1 \u2014force", "an em dash"),
        ("drain gpu1 0", "write gpu1:0"),
        ("prune --older-than 3m", "minutes or months"),
        ("update 1", "there is nothing to change"),
        ("retry 1 --cpus 2", "no such option"),
        ("nodes -l 0", "--loop must be more than zero"),
    ],
)
def test_wrong_usage_is_an_error_and_at_most_a_hint(refused, typed, advice):
    said = refused(typed)
    assert [line.partition(":")[0] for line in said.splitlines()] in (["error"], ["error", "hint"])
    assert advice in said


def test_words_after_the_program_are_the_jobs_own(personal):
    words = ["-c", "8", "-e", "0", "1", "--help", "--", "--gres=x"]
    assert personal.taskq("run", "printf", "%s\\n", *words).stdout.split() == words


@pytest.mark.parametrize(
    "typed",
    [
        "grep '>' genes.fasta",
        "python a.py --sep '|' --op '>' 3 --after 2030-01-01 --sweep wide.yaml",
        "python a.py --notify tgram://a/b --dry-run --json --signal USR1@5m --requeue",
        "python a.py --begin 14:00 --max-running 2 --notify-on end",
        "-- python a.py '>' out --after 12",
        "-e gpu1.lab:0 -p 5 --sweep k=1,2 python a.py",
    ],
)
def test_what_only_looks_like_a_habit_passes(typed):
    options = dict.fromkeys(("-e", "-p", "--sweep", "--after"), True)
    assert find_habit(shlex.split(typed), options) is None


def test_program_with_a_space_in_its_name_is_no_habit(personal):
    (personal.work / "my script").write_text("#!/bin/sh\necho ran\n")
    assert personal.taskq("run", "./my script").stdout == "ran\n"
