"""Tasks on Grid Engine."""

from taskq.managers.relayed import RelayTaskManager


class GridEngineTaskManager(RelayTaskManager):
    """Submits with qsub. The options are `queue`, `project`, `resource_spec` and `job_extra`."""

    _KIND = "gridengine"
