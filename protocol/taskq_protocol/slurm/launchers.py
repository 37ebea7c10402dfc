"""The scripts that stand under the names of Slurm's commands, and start taskq's."""

import os
import shlex
from collections.abc import Sequence

from taskq_protocol.values.job_variables import BATCH_JOB, REAL_SLURM

COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo"),
    *("sacctmgr", "sshare"),
)

# Scripts that are already written have it, so it stays.
MARK = "# taskq's launcher of a Slurm command. taskq may rewrite this file."

# Only builtins, and no taskq: a cluster's nodes may have nothing of ours but the user's home.
_HANDING_OVER = """\
if [ -n "${{{variable}-}}" ]; then
    [ "${{{ours}-none}}" != "${{SLURM_JOB_ID-}}" ] || unset SLURM_JOB_ID SLURM_JOBID
    taskq_rest=$PATH:
    while [ -n "$taskq_rest" ]; do
        taskq_next=${{taskq_rest%%:*}} taskq_rest=${{taskq_rest#*:}} taskq_line=
        taskq_next=${{taskq_next:-.}}/{name}
        [ -f "$taskq_next" ] && [ -x "$taskq_next" ] || continue
        {{ {{ read -r taskq_line; read -r taskq_line; }} <"$taskq_next"; }} 2>/dev/null
        [ "$taskq_line" = "{mark}" ] || exec "$taskq_next" "$@"
    done
    echo "{name}: command not found (the one on the PATH is taskq's, and not Slurm's)" >&2
    exit 127
fi
"""


def launcher_text(name: str, start: Sequence[str], otherwise: Sequence[str] = ()) -> str:
    """It runs `start` with the name and its arguments, or for a relay, real Slurm's command.

    `otherwise` is for when that program has moved, or is on another machine.
    """
    # Dash would drop exported functions. With -p, bash passes them on, and reads no BASH_ENV.
    shell = "/bin/bash -p" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
    text = f"#!{shell}\n{MARK}\n" + _HANDING_OVER.format(
        variable=REAL_SLURM, ours=BATCH_JOB, name=name, mark=MARK
    )
    if otherwise:
        text += f'[ -x {shlex.quote(start[0])} ] || exec {shlex.join([*otherwise, name])} "$@"\n'
    return f'{text}exec {shlex.join([*start, name])} "$@"\n'


def is_launcher(path: str | os.PathLike[str]) -> bool:
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(256).split(b"\n")[1:2] == [MARK.encode()]
    except OSError:
        return False


def on_path(name: str, path: str) -> list[str]:
    """Every program of that name, in the order in which a shell would look."""
    files = (os.path.join(folder or ".", name) for folder in path.split(":"))
    return [file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)]
