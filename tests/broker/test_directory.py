"""Asking about users and groups, where the directory may hang or be away."""

import grp
import os
import pwd
import threading

import pytest

from taskq_broker.model.directory import Identity
from taskq_broker.server.directory import MachineDirectory, identify
from taskq_protocol.errors import NotReady
from tests.harness import eventually

MEMBER = Identity(exists=True, groups=frozenset({"lab"}))


def test_a_primary_group_counts_and_unknown_names_are_told():
    me = pwd.getpwuid(os.geteuid())
    own = grp.getgrgid(me.pw_gid).gr_name
    assert identify(me.pw_name, [own, "no-such"]) == (True, {own}, {"no-such"})
    assert not identify("no\0such", [own]).exists


def test_a_directory_that_hangs_holds_up_only_the_question():
    mended, asked = threading.Event(), []

    def ask(user, groups):
        asked.append(user)
        mended.wait()
        return MEMBER

    patient, hasty = MachineDirectory(ask, patience=600), MachineDirectory(ask, patience=0)
    assert [patient.look_up("ann", ["lab"]) for _ in range(3)] == [None] * 3
    with pytest.raises(NotReady, match="no answer about ben"):
        hasty.look_up("ben", ["lab"])
    mended.set()
    assert eventually(lambda: patient.look_up("ann", ["lab"])) == MEMBER
    assert asked.count("ben") == 1


def test_a_directory_that_is_down_takes_nobody_out_of_their_project():
    answers = [MEMBER]

    def ask(user, groups):
        answers.append(Identity(exists=False))
        return answers[-2]

    directory = MachineDirectory(ask, patience=600)
    seen = set()
    eventually(lambda: seen.add(directory.look_up("ann", ["lab"])) or len(answers) > 3)
    assert seen - {None} == {MEMBER}
