"""Submit jobs to taskq and follow them.

For example:

    with Client() as queue:
        prepare = queue.submit(["python", "prepare.py"])
        train = queue.submit("python train.py", gpus=2, after=prepare)
        print(train.wait().state)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from taskq_protocol import __version__
from taskq_protocol.errors import (
    BrokerUnavailable,
    ConfigError,
    InvalidInput,
    OutcomeUnknown,
    Refused,
    StreamBroken,
    TaskqError,
    WaitTimeout,
)

if TYPE_CHECKING:
    from taskq.calls.errors import CallFailed
    from taskq.calls.executor import Executor
    from taskq.calls.future import Future
    from taskq.client import Client, Graph
    from taskq.job import Job
    from taskq.listing import ListOptions
    from taskq.managers import (
        GridEngineTaskManager,
        LocalTaskManager,
        SlurmTaskManager,
        TaskManager,
        TaskStatus,
        VolcengineMLTaskManager,
    )
    from taskq.ports import ForwardedPort
    from taskq.reloading import ReloadReport
    from taskq.submit.drafts import Draft
    from taskq.submit.options import SubmitOptions
    from taskq_protocol.load import LoadHistory
    from taskq_protocol.messages.administration import MemberInfo
    from taskq_protocol.messages.batch import BatchInfo
    from taskq_protocol.messages.bookings import BookingInfo
    from taskq_protocol.messages.checkups import Finding
    from taskq_protocol.messages.fetching import Fetched, FetchProgress
    from taskq_protocol.messages.heads import HeadInfo
    from taskq_protocol.messages.history import EventInfo
    from taskq_protocol.messages.jobs import (
        AttemptInfo,
        Diagnosis,
        JobInfo,
        JobState,
        PlacementInfo,
        TaskCounts,
    )
    from taskq_protocol.messages.nodes import Enforcement, GpuInfo, GpuProcess, NodeInfo
    from taskq_protocol.messages.notices import NoticeInfo
    from taskq_protocol.messages.previews import Preview, TaskPreview
    from taskq_protocol.messages.quotas import ProjectInfo, QuotaInfo
    from taskq_protocol.messages.relays import RelayInfo
    from taskq_protocol.messages.requests import BrokerInfo, Changed, LogChunk, Waited
    from taskq_protocol.messages.specs import Dependency
    from taskq_protocol.messages.usage import AttemptUsage, NodeUsage, ProjectUsage, UserUsage
else:
    # The modules above, with those first that a client needs anyway.
    _SOURCES = (
        *("taskq.client", "taskq.job", "taskq_protocol.load"),
        *(
            f"taskq_protocol.messages.{each}"
            for each in (
                *("jobs", "requests", "previews", "nodes", "specs", "batch", "bookings", "heads"),
                *("checkups", "notices", "quotas", "relays", "usage", "administration"),
                *("history", "fetching"),
            )
        ),
        *("taskq.listing", "taskq.submit.options", "taskq.submit.drafts", "taskq.reloading"),
        *("taskq.calls.errors", "taskq.calls.future", "taskq.calls.executor"),
        *("taskq.managers", "taskq.ports"),
    )

    def __getattr__(name):
        """Every process that imports a part of this package runs this file, and most are short."""
        for source in _SOURCES if name in __all__ else ():
            if name in (found := vars(import_module(source))):
                return globals().setdefault(name, found[name])
        raise AttributeError(f"module 'taskq' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "AttemptInfo",
    "AttemptUsage",
    "BatchInfo",
    "BookingInfo",
    "BrokerInfo",
    "BrokerUnavailable",
    "CallFailed",
    "Changed",
    "Client",
    "ConfigError",
    "Dependency",
    "Diagnosis",
    "Draft",
    "Enforcement",
    "EventInfo",
    "Executor",
    "FetchProgress",
    "Fetched",
    "Finding",
    "ForwardedPort",
    "Future",
    "GpuInfo",
    "GpuProcess",
    "Graph",
    "GridEngineTaskManager",
    "HeadInfo",
    "InvalidInput",
    "Job",
    "JobInfo",
    "JobState",
    "ListOptions",
    "LoadHistory",
    "LocalTaskManager",
    "LogChunk",
    "MemberInfo",
    "NodeInfo",
    "NodeUsage",
    "NoticeInfo",
    "OutcomeUnknown",
    "PlacementInfo",
    "Preview",
    "ProjectInfo",
    "ProjectUsage",
    "QuotaInfo",
    "Refused",
    "RelayInfo",
    "ReloadReport",
    "SlurmTaskManager",
    "StreamBroken",
    "SubmitOptions",
    "TaskCounts",
    "TaskManager",
    "TaskPreview",
    "TaskStatus",
    "TaskqError",
    "UserUsage",
    "VolcengineMLTaskManager",
    "WaitTimeout",
    "Waited",
    "__version__",
]
