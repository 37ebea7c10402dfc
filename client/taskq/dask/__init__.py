"""A Dask cluster whose workers are taskq jobs. It needs the `dask` extra."""

try:
    from taskq.dask.cluster import TaskqCluster
except ModuleNotFoundError as error:
    if error.name not in ("dask", "distributed"):
        raise
    raise ModuleNotFoundError(
        "taskq.dask needs Dask; in taskq's source folder, run: pip install '.[dask]'",
        name=error.name,
    ) from None

from taskq.dask.kinds import WorkerSpec

__all__ = ["TaskqCluster", "WorkerSpec"]
