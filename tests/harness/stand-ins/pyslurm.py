"""The part of pyslurm's API that taskq uses, over a real Slurm's commands.

It is strict: an attribute that it does not have, or a value of the wrong type, is an error.
"""

import re
import subprocess
from types import SimpleNamespace

_NAMES = (str, list)
_FIELDS = {  # sbatch's option, and the types allowed
    "name": ("job-name", str),
    "array": ("array", str),
    "account": ("account", str),
    "comment": ("comment", str),
    "begin_time": ("begin", str),
    "partitions": ("partition", _NAMES),
    "gres_per_node": ("gres", dict),
    "threads_per_core": ("threads-per-core", int),
    "cpus_per_task": ("cpus-per-task", int),
    "nodes": ("nodes", (int, str)),
    "ntasks": ("ntasks", int),
    "memory_per_node": ("mem", (int, str)),
    "memory_per_cpu": ("mem-per-cpu", (int, str)),
    "time_limit": ("time", (int, str)),
    "working_directory": ("chdir", str),
    "standard_output": ("output", str),
    "standard_error": ("error", str),
    "is_requeueable": (None, bool),
    "script": (None, str),
}


class RPCError(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.errno = 1800 if "Unable to contact" in message else -1


class JobSubmitDescription:
    __slots__ = tuple(_FIELDS)

    def __init__(self, **fields):
        for name, value in (dict.fromkeys(_FIELDS) | fields).items():
            setattr(self, name, value)

    def submit(self):
        if not self.script:
            raise ValueError("a batch script is needed")
        arguments = [] if self.is_requeueable is not False else ["--no-requeue"]
        for name, (option, types) in _FIELDS.items():
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, types):
                raise TypeError(f"{name} cannot be {value!r}")
            if isinstance(value, dict):
                value = ",".join(f"{key}:{count:d}" for key, count in value.items())
            arguments += [f"--{option}={value}"] if option else []
        script = re.sub("(?m)^#SBATCH", "#", self.script)
        return int(_run("sbatch", "--parsable", *arguments, input=script))


class Job:
    def __init__(self, job_id):
        self.id = job_id.__index__()

    def cancel(self):
        _run("scancel", str(self.id))


class Jobs(dict):
    @classmethod
    def load(cls):
        """The tasks of an array that wait are one record."""
        jobs = cls()
        for line in _run("squeue", "-h", "-t", "all", "-o", "%A|%F|%K|%T|%r|%P|%u|%j").splitlines():
            id, array_id, tasks, state, reason, partition, user, name = line.split("|", 7)
            alone = tasks.isdecimal() and state != "PENDING"
            jobs[int(id)] = SimpleNamespace(
                id=int(id),
                name=name,
                user_name=user,
                state=state,
                state_reason=reason,
                partition=partition,
                array_id=None if tasks == "N/A" else int(array_id),
                array_task_id=int(tasks) if alone else None,
                array_tasks_waiting=None if alone or tasks == "N/A" else tasks,
            )
        return jobs


def _run(program, *arguments, input=""):
    command = [f"/usr/bin/{program}", *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    if done.returncode:
        raise RPCError(done.stderr.strip().rpartition("error: ")[2])
    return done.stdout
