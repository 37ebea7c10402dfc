"""The launcher and the spool, without a broker."""

import errno
import os
from unittest.mock import Mock

import pytest

from taskq_agent.account import Account
from taskq_agent.executor import Declined
from taskq_agent.local.claims import Claim
from taskq_agent.local.launcher import Launcher
from taskq_agent.local.records import End
from taskq_agent.local.spool import Spool
from taskq_agent.local.steps.step import Step
from taskq_agent.processes import NO_PROCESS
from taskq_agent.state import Identity
from taskq_protocol.errors import ConfigError
from taskq_protocol.messages.attempts import Allocation, Launch

ACCOUNT = Account("ann", 1000, 1000, "/logs/ann")
COMMON = {
    "key": "a-1",
    "job": "1",
    "user": "ann",
    "command": ("true",),
    "cwd": "/",
    "environment": {},
    "allocation": Allocation(cpus=1),
}
LAUNCH = Launch(attempt=1, umask=0o022, **COMMON)
CLAIM = Claim(
    boot="boot",
    node="gpu1",
    uid=1000,
    keeper=NO_PROCESS,
    cgroup=None,
    log_path="/logs/ann/1.1.log",
    grace=1.0,
    time_limit=None,
    **COMMON,
)


class Noting(Step):
    def __init__(self, name, journal, **errors):
        self._name, self._journal, self._errors = name, journal, errors

    def prepare(self, draft):
        self._note("prepare")

    def recover(self, claim):
        self._note("recover")

    def release(self, claim, end):
        self._note("release")

    def _note(self, call):
        self._journal.append(f"{call} {self._name}")
        if call in self._errors:
            raise self._errors[call]


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path)


def launcher_of(steps, spool):
    return Launcher(
        steps, spool, Identity("gpu1", "state", "boot"), Mock(machine=Mock(kill_grace=1.0))
    )


def store(spool, claim):
    for descriptor in spool.create(claim):
        os.close(descriptor)


@pytest.mark.parametrize("error", [Declined("not here"), OSError(errno.EMFILE, "too many")])
def test_step_that_fails_is_released_with_those_before_it(spool, error):
    journal = []
    steps = [Noting("a", journal), Noting("b", journal, prepare=error), Noting("c", journal)]
    with pytest.raises(type(error)):
        launcher_of(steps, spool).launch(LAUNCH, ACCOUNT, journal.append)
    assert journal == ["prepare a", "prepare b", "release b", "release a"]
    assert spool.claims() == []


def test_launch_that_a_step_did_not_foresee_harms_only_its_own_job(spool, caplog):
    journal = []
    steps = [Noting("a", journal), Noting("b", journal, prepare=KeyError("TMPDIR"))]
    with pytest.raises(Declined, match="the agent of gpu1 failed on it: KeyError") as caught:
        launcher_of(steps, spool).launch(LAUNCH, ACCOUNT, journal.append)
    assert caught.value.unfit
    assert journal == ["prepare a", "prepare b", "release b", "release a"]
    assert "Traceback" in caplog.text


def test_second_claim_to_an_attempt_fails_and_leaves_the_first_as_it_was(spool):
    journal = []
    store(spool, CLAIM)
    steps = [Noting("a", journal), Noting("b", journal)]
    with pytest.raises(FileExistsError):
        launcher_of(steps, spool).launch(LAUNCH, ACCOUNT, journal.append)
    assert journal == ["prepare a", "prepare b", "release b", "release a"]
    assert spool.claims() == [CLAIM]


def test_claim_is_never_whole_before_its_record_exists(spool, tmp_path, monkeypatch):
    """An agent that was killed just then would leave a job that never started to be lost."""

    def watched_open(*arguments, real=os.open, **options):
        moments.append({each.suffix: each.stat().st_size for each in tmp_path.iterdir()})
        return real(*arguments, **options)

    moments = []
    monkeypatch.setattr(os, "open", watched_open)
    store(spool, CLAIM)
    assert {".claim": 0} in moments
    assert not [files for files in moments if files.get(".claim") and ".record" not in files]


def test_recovered_attempt_is_released_by_every_step_though_one_fails(spool, caplog):
    journal = []
    steps = [Noting("a", journal), Noting("b", journal, release=OSError("it is busy"))]
    launcher = launcher_of(steps, spool)
    launcher.recover(CLAIM)
    launcher.release(CLAIM, End(at=0.0, status=0))
    assert journal == ["recover a", "recover b", "release b", "release a"]
    assert "job 1: it is busy" in caplog.text


def test_attempt_that_is_over_leaves_no_file_for_another_to_use(spool, tmp_path):
    store(spool, CLAIM)
    spool.remove(CLAIM.key)
    assert list(tmp_path.iterdir()) == []


def test_sound_fields_of_an_unreadable_claim_win_over_a_guess(spool):
    store(spool, CLAIM)
    spool.amend(CLAIM.key, time_limit=60.0, uid="ann", version=None)
    [found] = spool.claims()
    claim = found.over(CLAIM)
    assert (found.cut_short, claim.time_limit, claim.uid) == (False, 60.0, 1000)


def test_claim_of_a_newer_format_is_refused(spool):
    store(spool, CLAIM)
    spool.amend(CLAIM.key, version=99)
    with pytest.raises(ConfigError, match="newer taskq"):
        spool.claims()


def test_files_that_are_not_the_spools_are_no_claims(spool, tmp_path):
    for name in ("notes.txt", "Copy of a-1.claim", "a-2.unreadable"):
        (tmp_path / name).write_text("{}\n")
    assert spool.claims() == []
