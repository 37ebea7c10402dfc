"""srun's options: which there are, where else they come from, and which cannot be honoured."""

from collections.abc import Mapping

from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.getopt import Options, from_variables

# By long name. A switch is "true".
Settings = dict[str, str]

# These say nothing about a job that is made for the step.
_OF_STEPS = """cpu-bind,cpu_bind= X,disable-status e,error= exact export= gpu-bind= h,help
    I,immediate=? i,input= jobid= K,kill-on-bad-exit=? l,label mpi= multi-prog open-mode= o,output=
    overlap E,preserve-env propagate=? pty Q,quiet quit-on-interrupt r,relative= u,unbuffered usage
    V,version W,wait="""
_OF_BOTH = """D,chdir= cpus-per-gpu= c,cpus-per-task= m,distribution= x,exclude= exclusive=? G,gpus=
    gpus-per-node= gpus-per-task= gres= mem= mem-per-cpu= mem-per-gpu= F,nodefile= w,nodelist=
    N,nodes= n,ntasks= ntasks-per-gpu= ntasks-per-node,tasks-per-node= O,overcommit t,time="""
# Within a job these do nothing, in Slurm too, or they could only make the step faster.
_OF_JOBS = """A,account= acctg-freq= b,begin= cluster-constraint= M,clusters= comment= contiguous
    S,core-spec= cores-per-socket= cpu-freq= deadline= delay-boot= d,dependency= B,extra-node-info=
    gpu-freq= gres-flags= hint= H,hold J,job-name= L,licenses= mail-type= mail-user= mcs-label=
    mem-bind,mem_bind= mincpus= network= nice=? k,no-kill=? ntasks-per-core= ntasks-per-socket=
    s,oversubscribe p,partition= power= prefer= priority= profile= q,qos= reboot reservation=
    signal= sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= tmp=
    use-min-nodes wckey="""
_NOT_FOR_STEPS = "C,constraint= gpus-per-socket= tres-per-task="
_WITHOUT_EFFECT = """accel-bind= bcast-exclude= compress=? msg-timeout= send-libs=? slurmd-debug=
    T,threads= v,verbose"""
_UNSUPPORTED = """bb= bbf= bcast=? container= epilog= gid= het-group= Z,no-allocate prolog=
    resv-ports=? task-epilog= task-prolog= test-only tres-bind= uid= x11=?"""

_OPTIONS = Options(
    " ".join([_OF_STEPS, _OF_BOTH, _OF_JOBS, _NOT_FOR_STEPS, _WITHOUT_EFFECT, _UNSUPPORTED])
)

_VARIABLES = {
    **{
        f"SLURM_{name.upper().replace('-', '_')}": name
        for name in """account bcast cpu-bind cpus-per-gpu disable-status distribution epilog exact
        gpu-bind gpus-per-task immediate ntasks-per-gpu ntasks-per-node open-mode overcommit overlap
        partition prolog qos reservation task-epilog task-prolog wait""".split()  # noqa: SIM905
    },
    "SLURM_NNODES": "nodes",
    "SLURM_JOB_NUM_NODES": "nodes",
    "SLURM_NPROCS": "ntasks",
    "SLURM_NTASKS": "ntasks",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_REMOTE_CWD": "chdir",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_STEP_GRES": "gres",
    "SLURM_TIMELIMIT": "time",
    "SLURM_UNBUFFEREDIO": "unbuffered",
}
_SWITCHES = {"disable-status", "exact", "label", "overcommit", "overlap", "unbuffered"}
_OF_GPUS = {"gres", "gpus", "gpus-per-node", "gpus-per-task", "ntasks-per-gpu"}


def read_line(arguments: list[str]) -> tuple[Settings, list[str]]:
    """Its options, and its command."""
    given = _OPTIONS.read(arguments, stop_at_operand=True, code=255)
    return given.by_name(), given.operands


def in_effect(typed: Settings, variables: Mapping[str, str]) -> Settings:
    """The command line wins, and any count of GPUs there wins over all of the job's."""
    found = from_variables(_VARIABLES, variables)
    left_out = {name for name in _SWITCHES if found.get(name) in ("0", "no")}
    left_out |= _OF_GPUS if _OF_GPUS & typed.keys() else set()
    settings = {name: it for name, it in found.items() if name not in left_out} | typed
    _refuse(settings, _UNSUPPORTED, "is not supported by taskq")
    if (mpi := settings.get("mpi", "none")) != "none":
        raise Failure(f"--mpi={mpi} is not supported by taskq, which has no PMI; use mpirun")
    return settings


def check_within_a_job(settings: Settings) -> None:
    _refuse(settings, _NOT_FOR_STEPS, "is not supported by taskq within a job")


def for_the_job(settings: Settings) -> Settings:
    """As sbatch's options."""
    return {name: it for name, it in settings.items() if name not in _NOT_OF_JOBS}


def _names(declared: str) -> set[str]:
    spellings = (word.partition("=")[0].split(",") for word in declared.split())
    return {next(each for each in its if len(each) > 1) for its in spellings}


_NOT_OF_JOBS = _names(f"{_OF_STEPS} {_WITHOUT_EFFECT} {_UNSUPPORTED}")


def _refuse(settings: Settings, declared: str, why: str) -> None:
    for name in sorted(_names(declared) & settings.keys()):
        if not (name.endswith("log") and settings[name].lower() == "none"):
            raise Failure(f"--{name} {why}")
