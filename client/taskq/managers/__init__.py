"""Task managers with the interface of the `task` library, as a thin layer on Client."""

from taskq.managers.base import TaskManager, TaskStatus
from taskq.managers.local import LocalTaskManager

__all__ = ["LocalTaskManager", "TaskManager", "TaskStatus"]
