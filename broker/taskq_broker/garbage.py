"""When Python's collector looks at all memory, which takes seconds with a full queue."""

import gc
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from taskq_broker.core.cluster import Cluster

_OBJECTS_A_COLLECTION = 100_000
_NEVER = 1 << 30
_FEW_JOBS = 50_000
_PERIOD_SECONDS = 3600.0


class Collector:
    """Young objects are collected as usual. Old ones seldom form circles, but a cluster does."""

    def __init__(self) -> None:
        gc.set_threshold(_OBJECTS_A_COLLECTION, 10, _NEVER)
        self._cluster: weakref.ref[Cluster] | None = None
        self._due = 0.0
        # No other thread runs during a collection, so none can renew a lease.
        self.pause: Callable[[], AbstractContextManager[None]] = nullcontext

    def tend(self, cluster: Cluster) -> None:
        reloaded = self._cluster is not None and self._cluster() is not cluster
        now = cluster.now.monotonic
        if reloaded or self._cluster is None:
            self._cluster, self._due = weakref.ref(cluster), now + _PERIOD_SECONDS
        if reloaded or (now >= self._due and cluster.unfinished_by_user.total() < _FEW_JOBS):
            self._due = now + _PERIOD_SECONDS
            with self.pause():
                gc.collect()
