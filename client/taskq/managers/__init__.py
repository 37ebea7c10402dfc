"""Task managers with the interface of the `task` library, as a thin layer on Client."""

from taskq.managers.base import TaskManager, TaskStatus
from taskq.managers.gridengine import GridEngineTaskManager
from taskq.managers.local import LocalTaskManager
from taskq.managers.slurm import SlurmTaskManager
from taskq.managers.volcengine import VolcengineMLTaskManager

__all__ = [
    "GridEngineTaskManager",
    "LocalTaskManager",
    "SlurmTaskManager",
    "TaskManager",
    "TaskStatus",
    "VolcengineMLTaskManager",
]
