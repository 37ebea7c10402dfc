"""A map, a failure, a cancel, tasks on two nodes, and checkpoints that are resumed."""

import subprocess
import time
from pathlib import Path

import submitit


class Trainer:
    def __init__(self):
        self.epochs = 0

    def __call__(self):
        if not self.epochs:
            self.epochs = 7
            work_for_ever("training")
        return self.epochs, submitit.JobEnvironment().job_id

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


class Overrunning(Trainer):
    """It brings its limit near, and the warning with it, so that no test has to wait for that."""

    def __call__(self):
        if not self.epochs:
            self.epochs = 9
            set_limit(5)
            work_for_ever("overrunning")
        return self.epochs

    def checkpoint(self):
        set_limit(10)
        return super().checkpoint()


def set_limit(minutes):
    job = submitit.JobEnvironment().job_id
    subprocess.run(["scontrol", "update", f"JobId={job}", f"TimeLimit={minutes}"], check=True)


def work_for_ever(sign):
    Path(sign).touch()
    time.sleep(1000)


def whereabouts():
    job = submitit.JobEnvironment()
    return job.global_rank, job.num_tasks, job.node, job.local_rank, job.hostnames


def until(condition):
    while not condition():
        time.sleep(0.5)


executor = submitit.AutoExecutor(folder="logs/%j")
executor.update_parameters(timeout_min=30, mem_gb=0.5, slurm_array_parallelism=2)
print("cluster:", executor.cluster)

resumed = executor.submit(Trainer())
doomed = executor.submit(work_for_ever, "doomed")
failing = executor.submit(int, "not a number")
squares = executor.map_array(pow, [1, 2, 3], [2, 2, 2])
executor.update_parameters(timeout_min=10, slurm_signal_delay_s=300)
overrunning = executor.submit(Overrunning())
executor.update_parameters(nodes=2, tasks_per_node=1, gpus_per_node=1, slurm_partition="both")
wide = executor.submit(whereabouts)

until(lambda: Path("training").exists() and Path("doomed").exists())
subprocess.run(["scancel", "--signal=USR2", resumed.job_id], check=True)
doomed.cancel()

print("map:", [job.result() for job in squares])
print("failure:", "invalid literal for int()" in str(failing.exception()))
print("ranks:", wide.results())
print("resumed:", resumed.result() == (7, resumed.job_id))
print("time-out:", overrunning.result(), "this job is timed-out" in overrunning.stdout())
jobs = [squares[0], failing, doomed, resumed]
until(lambda: all(job.watcher.is_done(job.job_id, mode="force") for job in jobs))
print("states:", *(job.state.split()[0] for job in jobs))
