"""The options that sbatch takes from its environment. They win over a script's."""

import re
from collections.abc import Mapping

from taskq_protocol.slurm.directives import MEMORY
from taskq_protocol.slurm.known_options import FLAGS, TAKE_VALUE
from taskq_protocol.slurm.sbatch import Sbatch, set_option

_NAMED_ALIKE = """account acctg-freq batch cluster-constraint clusters consolidate-segments
    constraint container container-id core-spec cpus-per-gpu delay-boot distribution error exclusive
    export get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu network no-kill
    no-requeue open-mode output overcommit partition power profile qos requeue reservation signal
    spread-job spread-segments thread-spec threads-per-core tres-bind tres-per-task use-min-nodes
    wait wait-all-nodes wckey"""

# Where two variables give one option, the later wins.
OPTION_OF = {
    "SLURM_HINT": "hint",
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in _NAMED_ALIKE.split()},
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
}

# These two take a value in some releases only.
_SWITCHES = FLAGS | {"requeue", "get-user-env"}


def sbatch_variables(environment: Mapping[str, str]) -> Sbatch:
    found: Sbatch = {}
    for variable, name in OPTION_OF.items():
        if variable in environment:
            set_option(found, name, _value(name, environment[variable]))
    if found.get("switches") and (wait := environment.get("SBATCH_WAIT4SWITCH")):
        found["switches"] += f"@{wait}"
    return found


def yielding_to(from_variables: Sbatch, stated: Sbatch) -> Sbatch:
    """A variable for memory gives way to an option that counts it otherwise, even a script's."""
    if not (kinds := stated.keys() & MEMORY):
        return from_variables
    return {name: it for name, it in from_variables.items() if name not in MEMORY or name in kinds}


def _value(name: str, text: str) -> str:
    if name in _SWITCHES and text.lower() != "expedite":
        return "true" if re.fullmatch(r"|yes|\s*[-+]?0*[1-9][0-9]*", text.lower()) else "false"
    return text if text or name in TAKE_VALUE else "true"
