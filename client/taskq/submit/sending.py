"""The last step of a submit: its snapshot or upload, and the call. A dry run has their checks."""

from taskq.connection import Connection
from taskq_protocol.messages.requests import CheckedSubmit, CheckSubmit, Submit, Submitted


def with_upload(
    connection: Connection,
    request: Submit,
    *,
    tree: bool,
    payload: bytes | None,
    dry_run: bool,
) -> Submit:
    """Once its files are on the head. They may be there already, for a job that it is made from.

    The job finds a `payload` in the file that $TASKQ_PAYLOAD names.
    """
    if not (tree or payload is not None or request.spec.upload):
        return request
    from taskq.upload.sending import Parcel, kept_again

    if not tree and payload is None:
        return request if dry_run else kept_again(connection, request)
    parcel = Parcel(request.spec.cwd if tree else None, payload)
    if not dry_run:
        parcel.store(connection, parcel.attached_to(request))
    return parcel.attached_to(request)


def send(connection: Connection, request: Submit, *, snapshot: bool) -> Submitted:
    connection.prepare_to_submit([request])
    if not snapshot:
        return connection.call(request, Submitted)
    from taskq.snapshot.taking import snapshotted

    with snapshotted(request) as frozen:
        return connection.call(frozen, Submitted)


def check(connection: Connection, request: Submit, *, snapshot: bool) -> CheckedSubmit:
    connection.prepare_to_submit([request])
    if snapshot:
        from taskq.snapshot.taking import as_if_snapshotted

        request = as_if_snapshotted(request)
    return connection.call(CheckSubmit(request), CheckedSubmit)
