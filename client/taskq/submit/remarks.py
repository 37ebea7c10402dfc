"""What a submitter should know of a job that was taken. Advice is given once, not for every job."""

from collections.abc import Iterator

from taskq.submit.command import sets_visible_devices
from taskq.submit.environment import borrowed_folder
from taskq_protocol.messages.requests import Submit, Submitted
from taskq_protocol.values.targets import targets_among


class Remarks:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def on(self, request: Submit, submitted: Submitted, gpus: object) -> Iterator[str]:
        """`gpus` is the option as it was given. After a dry run, the job has no id."""
        job, spec = f"job {submitted.id}" if submitted.id else "the job", request.spec
        if submitted.obstacle:
            yield f"{job} {'is' if submitted.id else 'would be'} cancelled: {submitted.obstacle}"
        if submitted.note:
            yield f"{job}: {submitted.note}"
        if submitted.default_limit and self._is_new(submitted.default_limit):
            yield f"{job}: {submitted.default_limit}"
        if (folder := borrowed_folder(request)) and self._is_new("folder"):
            yield (
                f"{job} uses {folder}, which is deleted when this job ends; "
                "wait for it, or keep its files elsewhere"
            )
        if gpus is None and not spec.gpus and submitted.cluster_has_gpus and self._is_new("gpus"):
            yield f"{job} gets no GPU; ask with --gpus N, or say --gpus 0"
        if (spec.gpu_fraction or spec.gpu_mem) and self._is_new("shares"):
            yield "a share of a GPU is not enforced by hardware; keep the job within it"
        if targets_among(spec.command) and self._is_new("notify"):
            yield (
                f"--notify follows the program, so {job} gets it as an argument; "
                "for word from taskq, put it before the program"
            )
        variations = (request.array and request.array.variations) or ()
        words = [*spec.command, *(each.shell_text or "" for each in variations)]
        if sets_visible_devices(words) and self._is_new("devices"):
            yield (
                f"{job} sets CUDA_VISIBLE_DEVICES itself, so it may find no GPU, or "
                "use another job's; leave that to taskq, with --gpus and --exclude-gpus"
            )

    def _is_new(self, advice: str) -> bool:
        is_new = advice not in self._given
        self._given.add(advice)
        return is_new
