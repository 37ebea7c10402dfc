"""Keeping taskq's srun first on the PATH of a script that reads /etc/profile.

Debian's sets the PATH anew, which does no harm to a Slurm in /usr/bin. The copy that runs puts the
folder back, ahead of its first command and on the same line, so its lines keep their numbers.
"""

import os
import re
from collections.abc import Sequence

from taskq_protocol.values import scripts

LAUNCHERS = "TASKQ_SLURM_BIN"

# It names no folder, since a script may submit its copy again.
_RESTORING = "{ PATH=${TASKQ_SLURM_BIN:+$TASKQ_SLURM_BIN:}$PATH; unset TASKQ_SLURM_BIN; } 2>&-; "
_HEADER = re.compile(r"(?:[ \t]*(?:((?:source|\.)[ \t]+/etc/profile)[ \t]*)?(?:#.*)?\n)*")
_LOGIN = re.compile(r"-[a-zA-Z]*l[a-zA-Z]*|--login")


def restoring_the_path(script: str, before: Sequence[str]) -> str | None:
    """None if it has no need to. `before` are the words ahead of it in the job's command."""
    text = os.fsencode(script)
    is_given_a_shell = bool(before) and scripts.is_shell(before[0])
    if not (is_given_a_shell or scripts.is_shell_script(text)):
        return None
    shell = before if is_given_a_shell else " ".join(scripts.interpreter_of(text)).split()
    header = _HEADER.match(script)
    assert header is not None
    if not (header[1] or any(map(_LOGIN.fullmatch, shell))):
        return None
    return header[0] + _RESTORING + script[header.end() :].removeprefix(_RESTORING)
