"""Why a job failed, from its outcome and the end of its log, and what to change."""

import math
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from taskq import torchrun
from taskq.connection import Connection
from taskq.log_end import LogEnd
from taskq.torchrun import RankFailure
from taskq_protocol.errors import BrokerUnavailable, TaskqError
from taskq_protocol.messages.jobs import Diagnosis, JobInfo
from taskq_protocol.messages.nodes import GpuInfo, NodeInfo
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.requests import JobPage, ListJobs, ListNodes, NodeList
from taskq_protocol.values.gpu_models import is_model
from taskq_protocol.values.units import MIB, format_duration, format_size

_LINES_SHOWN = 10
_LINES_OF_A_RANK, _LINES_OF_A_MESSAGE = 16, 6
_LONGEST_LINE = 500
_OTHER_NODES_SECONDS = 10.0

_SIGNS = {
    "cuda_out_of_memory": (
        r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
        r"|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|OOM when allocating tensor"
        r"|RESOURCE_EXHAUSTED: Out of memory|cupy\.cuda\.memory\.OutOfMemoryError"
    ),
    "host_out_of_memory": (
        r"(?<![A-Za-z_])(_Array)?MemoryError(:|\s*$)|std::bad_alloc"
        r"|DefaultCPUAllocator: (can't|not enough)"
        r"|Cannot allocate memory|DataLoader worker .{0,200} killed by signal: Killed"
    ),
    "missing_module": (
        r"(ModuleNotFoundError|python[\d.]*)(: )+No module named '?(?P<module>[\w.]+)"
    ),
    "no_gpu": (
        r"No CUDA GPUs are available|no CUDA-capable device is detected"
        r"|Attempting to deserialize object on a CUDA device"
    ),
}
_REASONS: dict[str | None, str] = {
    EndReason.TIMEOUT: "time_limit",
    EndReason.OUT_OF_MEMORY: "host_out_of_memory",
}


def diagnose(connection: Connection, job: JobInfo) -> Diagnosis | None:
    """Of an array, it looks at the first task that failed."""
    if job.private:  # its log is closed, and the remedies are its owner's to try
        return None
    if job.task_counts and job.task_counts.failed:
        failed = connection.call(ListJobs(array=job.id, states=["failed"], limit=1), JobPage).jobs
        job = failed[0] if failed else job
    if job.state != "failed" or job.task_counts:
        return None
    found = Diagnosis(job=job.id)
    blamed = re.match(r"rank (\d+) on ", job.message or "") if job.nodes > 1 else None
    log, failure = LogEnd(connection, job, int(blamed[1]) if blamed else 0), None
    lines: list[str] = []
    try:
        shown, lines = log.last_lines()
        found.log_tail = [_shortened(line) for line in shown if line][-_LINES_SHOWN:]
        if torchrun.has_failed(lines):
            log, failure = _first_failure(connection, job, log)
    except BrokerUnavailable:  # it has just answered, so it is the node that it waits for
        found.log_problem = f"{log.node} does not answer"
    except TaskqError as error:
        found.log_problem = error.message
    if failure:
        lines, found.rank, found.node = failure.lines, failure.rank, log.node
        if excerpt := _excerpt(failure):
            found.log_tail, found.of_first_rank = excerpt, True
    _name_cause(found, job, lines, lambda: connection.call(ListNodes(), NodeList).nodes, failure)
    return found


def _first_failure(
    connection: Connection, job: JobInfo, blamed: LogEnd
) -> tuple[LogEnd, RankFailure | None]:
    """The node that ended first may only have lost its peers."""
    failure = torchrun.first_failure(blamed.many_lines(), is_shared=bool(job.remote_id))
    deadline = time.monotonic() + _OTHER_NODES_SECONDS
    for rank in range(1 if job.remote_id else job.nodes):
        if not (failure and failure.is_consequence) or time.monotonic() > deadline:
            break
        if rank != blamed.rank:
            with suppress(TaskqError):
                log = LogEnd(connection, job, rank)
                other = torchrun.first_failure(log.many_lines(), may_be_stopped=True)
                if other and not other.is_consequence:
                    return log, other
    return blamed, failure


def _excerpt(failure: RankFailure) -> list[str]:
    """It ends with the exception, and the beginning of any more of its message."""
    lines = [line for line in failure.lines if line.strip(" ^~")]
    named = (at for at, line in enumerate(lines) if line == failure.error)
    end = max(named, default=len(lines)) + _LINES_OF_A_MESSAGE
    return [_shortened(line.expandtabs()) for line in lines[:end][-_LINES_OF_A_RANK:]]


def _shortened(line: str) -> str:
    """The news may be at either end: a message comes first, but follows a bar."""
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[: half - 3]}...{line[-half:]}"


def _evidence(sign: re.Match[str]) -> str:
    start = 0 if sign.end() <= _LONGEST_LINE else max(0, sign.start() - _LONGEST_LINE // 10)
    return sign.string[start : start + _LONGEST_LINE].rstrip().expandtabs()


def _name_cause(
    found: Diagnosis,
    job: JobInfo,
    lines: list[str],
    nodes: Callable[[], list[NodeInfo]],
    failure: RankFailure | None,
) -> None:
    cause, sign = (_REASONS[job.reason], None) if job.reason in _REASONS else _last_sign(job, lines)
    found.cause, found.evidence = cause, _evidence(sign) if sign else None
    retry = ("`taskq shell {}`" if job.interactive else f"`taskq retry {job.id} {{}}`").format
    if cause == "time_limit":
        found.message = "it needed more time than its limit gave it"
        if option := _more_time(job, nodes()):
            found.remedy = retry(option)
        elif not job.interactive:
            found.remedy = "that is the lab's max_time; save checkpoints, and use --requeue"
    elif cause == "cuda_out_of_memory":
        found.message = "it ran out of GPU memory"
        option = _more_gpu_memory(job, nodes())
        found.remedy = "use a smaller batch or model" + (f", or {retry(option)}" if option else "")
    elif cause == "host_out_of_memory":
        found.message = "it ran out of RAM"
        found.remedy = _memory_remedy(job, nodes(), retry)
    elif cause == "missing_module" and sign:
        found.message = f"Python on {found.node or job.node} has no module named {sign['module']}"
        found.remedy = (
            f"install it and `taskq retry {job.id}`; or activate the environment that has it, "
            "or set --env PYTHONPATH, and submit again"
        )
    elif cause == "no_gpu":
        found.message, found.remedy = "it needs a GPU, and asked for none", retry("--gpus 1")
    elif signal.SIGKILL in (job.signal, (job.exit_code or 0) - 128, failure and failure.signal):
        found.cause = "killed"
        found.message = "something killed it, which is most often the kernel, short of RAM"
        found.remedy = _memory_remedy(job, nodes(), retry)
    elif failure and (failure.error or failure.signal):
        who = "a rank" if failure.rank is None else f"rank {failure.rank}"
        what = f"raised {failure.error}" if failure.error else _killed_by(failure.signal or 0)
        found.cause, found.message = "rank_failed", _shortened(f"{who} {what}")


def _killed_by(number: int) -> str:
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(number, f'signal {number}')}"


def _last_sign(job: JobInfo, lines: list[str]) -> tuple[str | None, re.Match[str] | None]:
    for line in reversed(lines):
        for cause, pattern in _SIGNS.items():
            if (sign := re.search(pattern, line)) and not (cause == "no_gpu" and job.gpus):
                return cause, sign
    return None, None


def _more_time(job: JobInfo, nodes: list[NodeInfo]) -> str | None:
    """Twice as much, as far as the lab allows."""
    if not (limit := job.time_limit_seconds):
        return "--time DURATION"
    most = next((each.max_time_seconds for each in nodes if each.name == job.node), None) or inf
    return f"--time {format_duration(min(max(1, 2 * limit), most))}" if limit < most else None


def _more_gpu_memory(job: JobInfo, nodes: list[NodeInfo]) -> str | None:
    """The option that gives the job more memory on each GPU, if there is more to be had."""
    if job.gpus % 1:
        return "--gpus 1"
    gpus = [gpu for node in nodes for gpu in node.gpus if gpu.state != "excluded"]
    if job.gpu_models:  # a retry keeps to them
        gpus = [gpu for gpu in gpus if is_model(gpu.model or "", tuple(job.gpu_models))]
    largest = max((gpu.nominal_mib for gpu in gpus), default=0)
    if job.gpu_mem_mib:
        peak = (job.usage and job.usage.peak_gpu_memory_mib) or 0
        wanted = min(2 * max(job.gpu_mem_mib, peak), largest)
        more = any((gpu.memory_total_mib or 0) > job.gpu_mem_mib for gpu in gpus)
        return f"--gpu-mem {_size(wanted)}" if more else None
    had = min((gpu.nominal_mib for gpu in _gpus_of(job, nodes)), default=0)
    return f"--min-gpu-mem {_size(largest)}" if largest > had else None


def _gpus_of(job: JobInfo, nodes: list[NodeInfo]) -> list[GpuInfo]:
    """By UUID where the attempts are given, since MIG instances have one index."""
    placements = job.attempts[-1].placements if job.attempts else ()
    if uuids := {uuid for placement in placements for uuid in placement.gpu_uuids}:
        return [gpu for node in nodes for gpu in node.gpus if gpu.uuid in uuids]
    there = (gpu for node in nodes if node.name == job.node for gpu in node.gpus)
    return [gpu for gpu in there if gpu.index in (job.gpu_indices or ())]


def _memory_remedy(job: JobInfo, nodes: list[NodeInfo], retry: Callable[[str], str]) -> str:
    if not job.mem_mib:  # it had no limit, so any size that we guessed would only become one
        return f"use less RAM, or reserve what it needs with {retry('--mem SIZE')}"
    had = max(job.mem_mib, (job.usage and job.usage.peak_memory_mib) or 0)
    wanted = math.ceil(2 * had / 1024) * 1024
    sizes = {node.name: node.memory_total_mib for node in nodes if node.kind == "local"}
    if job.node in sizes:  # what lies behind a relay is not known
        wanted = min(wanted, max(sizes.values()) // 1024 * 1024)
    if wanted <= job.mem_mib:
        return "use less RAM, since no node has more"
    return retry(f"--mem {_size(wanted)}")


def _size(mib: int) -> str:
    """Never rounded up, or it might fit no GPU."""
    return format_size(mib // 1024 * 1024 * MIB) if mib >= 1024 else f"{mib}M"
