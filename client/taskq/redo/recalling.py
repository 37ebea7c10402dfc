"""Asking the broker for one's own jobs, and undoing what a submit added to their commands."""

from collections.abc import Iterator

from msgspec.structs import replace

from taskq.connection import Connection
from taskq_protocol.messages.amendments import HOOK, SHELL_FUNCTIONS, USERS_HOOK, is_hooked
from taskq_protocol.messages.requests import Recall, Recalled, RecalledPage, Submit
from taskq_protocol.messages.specs import JobSpec


def recall(connection: Connection, ids: list[str]) -> Iterator[Recalled]:
    """One for each submission. Those of other users are left out."""
    request = Recall(ids=ids)
    connection.require_features([request])
    while True:
        page = connection.call(request, RecalledPage)
        yield from page.jobs
        if not page.more:
            return
        request.after = page.jobs[-1].number


def has_own_text(request: Submit) -> bool:
    """Whether its command is known to have been shell text, rather than an argv."""
    return SHELL_FUNCTIONS in request.spec.env or bool(request.array and request.array.variations)


def runs_in_its_copy(spec: JobSpec) -> bool:
    """As 0.1.0 queued a job with a snapshot: with its paths rewritten, and with no hook to call."""
    return spec.snapshot is not None and f"{spec.cwd}/".startswith(f"{spec.snapshot}/")


def as_typed(request: Submit) -> Submit:
    """Without its guards and its snapshot."""
    spec, array = request.spec, request.array
    command, variables = spec.command, dict(spec.env)
    variables.pop(SHELL_FUNCTIONS, None)
    if is_hooked(spec):
        del variables[HOOK]
        if own := variables.pop(USERS_HOOK, None):
            variables[HOOK] = own
    elif spec.snapshot and not runs_in_its_copy(spec):
        command = command[1:]
    if spec.typed_text is not None:
        command = (*command[:-1], spec.typed_text)
    if array and array.variations:
        variations = [
            replace(each, shell_text=each.typed_text or each.shell_text, typed_text=None)
            for each in array.variations
        ]
        array = replace(array, variations=variations)
    spec = replace(spec, command=command, typed_text=None, env=variables)
    spec = replace(spec, snapshot=None, snapshot_commit=None, snapshot_dirty=False)
    return replace(request, spec=spec, array=array)
