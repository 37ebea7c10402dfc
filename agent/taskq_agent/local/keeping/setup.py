"""`--setup`: a shell that runs it, and then becomes the job's command."""

import os
from contextlib import suppress
from typing import Any

from taskq_agent import shell_text
from taskq_agent.local.containers.plan import Plan
from taskq_agent.local.visits.after_setup import FIND_PIPE, TELL_VARIABLES
from taskq_protocol.values.job_variables import DEVICE_ORDER, RESULT, VISIBLE_DEVICES

_NOTE = "setup-failed"
_NOTE_BYTES = 1000

# A script that is sourced would take the command's words for its own. An image may lack bash.
_SCRIPT = f"""taskq_fail() {{
    trap - EXIT
    printf 'taskq: %s\\n' "$1" >&2
    [ -z "$taskq_note" ] || printf %s "$1" >"$taskq_note"
    exit {shell_text.CANNOT_START}
}}
taskq_note=${{{RESULT}:+${{{RESULT}%/*}}/{_NOTE}}}
{FIND_PIPE}
taskq_gpus=${VISIBLE_DEVICES} taskq_order=${DEVICE_ORDER} taskq_setup=$1
shift
[ -z "$BASH_VERSION" ] || eval 'taskq_words=("$@"); set --'
trap 'taskq_fail "--setup ended its shell, with status $?"' EXIT
{shell_text.running_setup('"$taskq_setup"')}
trap - EXIT
set +eux
[ -z "$BASH_VERSION" ] || eval 'set -- "${{taskq_words[@]}}"'
[ -z "${{{VISIBLE_DEVICES}}}$taskq_gpus" ] || export {VISIBLE_DEVICES}="$taskq_gpus"
[ -z "$taskq_order" ] || export {DEVICE_ORDER}="$taskq_order"
if [ "$1" = /bin/bash ] && [ ! -e "$1" ]; then
    shift; set -- "$(command -v bash || echo /bin/sh)" "$@"
fi
{TELL_VARIABLES}
{shell_text.BECOME_COMMAND}"""


def put_first(claim: dict[str, Any]) -> None:
    """Within a container, but after what hosts a shell's terminal, which runs outside it."""
    if text := claim.get("execution", {}).get("setup"):
        command = claim["command"]
        at = Plan(*claim["container"]).host_words if claim.get("container") else 0
        claim["command"] = [*command[:at], *words_of(text), *command[at:]]


def words_of(text: str | None) -> list[str]:
    """Those that go before the job's own."""
    if not text:
        return []
    return ["/bin/bash", "-c", shell_text.conda_for(text) + _SCRIPT, "--setup", text]


def explain_ending(ending: dict[str, Any], temporary_folder: str | None) -> None:
    """If that shell gave up. The command may exit with the same code, but leaves no note."""
    gave_up = ending.get("status") == shell_text.CANNOT_START and not ending.get("cause")
    if gave_up and temporary_folder:
        with suppress(OSError):
            note = os.open(f"{temporary_folder}/{_NOTE}", os.O_RDONLY | os.O_NONBLOCK)
            with open(note, "rb", buffering=0) as file:
                why = os.fsdecode(file.read(_NOTE_BYTES) or b"")
            ending |= {"cause": "launch", "message": why}
