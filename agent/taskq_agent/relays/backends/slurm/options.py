"""sbatch's options, from all the places that give them, merged by their long names."""

import math
from collections.abc import Iterable

from taskq_protocol.errors import Refused
from taskq_protocol.messages.relays import Options, RelayRequest
from taskq_protocol.slurm.known_options import UNSUPPORTED
from taskq_protocol.slurm.sbatch import Sbatch, in_effect, read_sbatch
from taskq_protocol.slurm.words import directive_words
from taskq_protocol.values.units import MIB

GPU_LINE = "custom-gpu-line"

# Those that `sbatch --help` leaves out, in one version or another.
UNLISTED = """acctg-freq batch consolidate-segments container-id extra gpus-per-node hint
    kill-on-invalid-dep mem-bind network ntasks-per-gpu oom-kill-step open-mode prefer resv-ports
    segment stepmgr tasks-per-node tres-bind tres-per-task wait-all-nodes"""

_OURS = {"parsable", "quiet"}
REFUSED = {
    "array": "give it to taskq as --array, since the script was not here to read at submit",
    "wrap": "give the command to taskq",
    "clusters": "set it in the relay's options",
    **dict.fromkeys(("help", "usage", "version"), "leave it out"),
    **UNSUPPORTED,
}
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
    {"exclusive", "oversubscribe"},
)


def from_options(options: Options) -> Sbatch:
    """A list becomes `a,b`, and a mapping `a:1,b:2`."""
    parts: dict[str, list[str]] = {}
    for path, value in options.items():
        key, _, inner = path.partition(".")
        part = value if not inner or inner.isdecimal() else f"{inner}:{value}"
        parts.setdefault(key.replace("_", "-"), []).append(part)
    return {key: ",".join(values) for key, values in parts.items()}


def merge(layers: Iterable[Sbatch], request: RelayRequest, time_limit: float | None) -> Sbatch:
    """Each of `layers` wins over those before it, and the job's flags over all."""
    merged: Sbatch = {}
    gpu_line = ""
    for layer in layers:
        layer = dict(layer)
        if layer.get("no-requeue") == "false":
            layer["requeue"] = "true"
        gpu_line = layer.get(GPU_LINE, gpu_line)
        line = layer.pop(GPU_LINE, "")
        _overlay(merged, layer)
        if line and "{gpus}" not in line and request.gpus is None:
            _replace_gpus(merged, read_sbatch(directive_words(line, "#SBATCH")))
    if request.gpus is not None:
        _replace_gpus(merged, _gpu_request(merged, request.gpus, gpu_line))
    flags = {
        "job-name": request.named and request.name,
        "cpus-per-task": request.cpus,
        "mem": request.mem and f"{math.ceil(request.mem / MIB)}M",
        "nodes": request.nodes,
        "time": time_limit and math.ceil(time_limit / 60),
    }
    _overlay(merged, {name: str(value) for name, value in flags.items() if value})
    merged = {name: value for name, value in in_effect(merged).items() if name not in _OURS}
    for name in merged.keys() & REFUSED.keys():
        raise Refused(f"a relay cannot pass on sbatch's --{name}", REFUSED[name])
    return merged


def _overlay(merged: Sbatch, layer: Sbatch) -> None:
    for rivals in _RIVALS:
        for name in rivals if rivals & layer.keys() else ():
            merged.pop(name, None)
    if layer.keys() & _GPU_COUNTS or any(map(_is_gpu, _gres(layer))):
        _replace_gpus(merged, layer)
    elif _gres(layer):  # other generic resources leave the GPUs as they are
        gpus = filter(_is_gpu, _gres(merged))
        merged.update(layer, gres=",".join([*gpus, *_gres(layer)]))
    else:
        merged.update(layer)


def _replace_gpus(merged: Sbatch, request: Sbatch) -> None:
    """Other generic resources stay, unless the request names them too."""
    named = {part.partition(":")[0] for part in _gres(request)}
    others = [p for p in _gres(merged) if not _is_gpu(p) and p.partition(":")[0] not in named]
    for name in _GPU_COUNTS:
        merged.pop(name, None)
    merged.update(request, gres=",".join([*others, *_gres(request)]))


def _gpu_request(merged: Sbatch, count: int, line: str) -> Sbatch:
    """A type of GPU that the options name is kept."""
    if count == 0:
        return dict.fromkeys(("cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpu-bind"), "")
    if line:
        return read_sbatch(directive_words(line.replace("{gpus}", str(count)), "#SBATCH"))
    asked = [part.removeprefix("gpu").lstrip(":") for part in _gres(merged) if _is_gpu(part)]
    asked += [merged[name] for name in _GPU_COUNTS if name in merged]
    model = next((part.partition(":")[0] for part in asked if not part.isdecimal()), "")
    return {"gres": f"gpu:{model}:{count}" if model else f"gpu:{count}"}


def _gres(options: Sbatch) -> list[str]:
    return list(filter(None, options.get("gres", "").split(",")))


def _is_gpu(gres: str) -> bool:
    return gres.partition(":")[0] == "gpu"
