"""The login environment, for a job that brings none of its own."""

import os
import pwd

from taskq_protocol.host.login import login_variables


def test_profile_is_read_by_a_python_that_was_built_for_an_old_libc(tmp_path, monkeypatch):
    """Those of conda lack `memfd_create`."""
    (tmp_path / ".profile").write_text("export FROM_THE_PROFILE=yes\n")
    entry = pwd.struct_passwd(("ann", "x", 1000, 1000, "", str(tmp_path), "/bin/sh"))
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: entry)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert login_variables()["FROM_THE_PROFILE"] == "yes"
