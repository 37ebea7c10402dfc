"""Submit jobs to taskq and follow them.

For example:

    with Client() as queue:
        prepare = queue.submit(["python", "prepare.py"])
        train = queue.submit("python train.py", gpus=2, after=prepare)
        print(train.wait().state)
"""

from taskq.client import Client, Graph
from taskq.job import Job
from taskq.submission import SubmitOptions
from taskq_protocol import __version__
from taskq_protocol.errors import (
    BrokerUnavailable,
    ConfigError,
    InvalidInput,
    OutcomeUnknown,
    Refused,
    TaskqError,
    WaitTimeout,
)
from taskq_protocol.jobs import AttemptInfo, JobInfo, JobState, PlacementInfo, TaskCounts
from taskq_protocol.nodes import GpuInfo, GpuProcess, NodeInfo
from taskq_protocol.requests import BrokerInfo, Changed, Waited

__all__ = [
    "AttemptInfo",
    "BrokerInfo",
    "BrokerUnavailable",
    "Changed",
    "Client",
    "ConfigError",
    "GpuInfo",
    "GpuProcess",
    "Graph",
    "InvalidInput",
    "Job",
    "JobInfo",
    "JobState",
    "NodeInfo",
    "OutcomeUnknown",
    "PlacementInfo",
    "Refused",
    "SubmitOptions",
    "TaskCounts",
    "TaskqError",
    "WaitTimeout",
    "Waited",
    "__version__",
]
