"""Command lines that are refused before anything is started."""

import shlex

import pytest


@pytest.mark.parametrize(
    ("typed", "corrected"),
    [
        ("submit -c bash train.sh -n 2", "submit -c 'bash train.sh' -n 2"),
        ("submit --hold -c python -u train.py", "submit --hold -c 'python -u train.py'"),
        ("run -c 8 python train.py", "run --cpus 8 python train.py"),
        ("submit -n1 -e 0 1 2 python train.py", "submit -n1 -e 0,1,2 python train.py"),
        ("submit --after 1 2_3 true", "submit --after 1,2_3 true"),
        ("--personal submit --gres=gpu:2 true", "--personal submit --gpus 2 true"),
        ("submit -N 2 true", "submit --nodes 2 true"),
        ("submit 'python train.py'", "submit -c 'python train.py'"),
        ("submit SEED=1 python train.py", "submit --env SEED=1 python train.py"),
        ("submit CUDA_VISIBLE_DEVICES=2,3 python a.py", "submit --gpus 2 python a.py"),
    ],
)
def test_habit_is_refused_with_the_corrected_command(personal, typed, corrected):
    result = personal.taskq(*shlex.split(typed), check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(f"\nhint: write: taskq {corrected}\n")
    assert personal.process() is None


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
        ("show", "ID is missing"),
        ("cancel", "give ids, --all or --state"),
        ("wait 1 --timeout 5", "give a unit"),
        ("nodes -l 0", "--loop must be more than zero"),
    ],
)
def test_wrong_usage_is_an_error_and_at_most_a_hint(personal, typed, advice):
    result = personal.taskq(*shlex.split(typed), check=False)
    labels = [line.partition(":")[0] for line in result.stderr.splitlines()]
    assert (result.returncode, result.stdout) == (2, "")
    assert labels in (["error"], ["error", "hint"])
    assert advice in result.stderr
    assert personal.process() is None


def test_words_after_the_program_are_the_jobs_own(personal):
    words = ["-c", "8", "-e", "0", "1", "--help", "--", "--gres=x"]
    assert personal.taskq("run", "printf", "%s\\n", *words).stdout.split() == words


def test_program_with_a_space_in_its_name_is_no_habit(personal):
    (personal.work / "my script").write_text("#!/bin/sh\necho ran\n")
    assert personal.taskq("run", "./my script").stdout == "ran\n"
