"""Where a ledger can be, as a restore sees it while no broker runs on it."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol

from taskq_broker.ledger import whereabouts
from taskq_broker.ledger.replacing import move_log, name_aside, put_in_place
from taskq_broker.ledger.store import UPLOADS_FOLDER
from taskq_broker.ledger.upload_store import FileStores, Stores, copy_uploads
from taskq_protocol.host.files import sync_folder


class Place(Protocol):
    name: str
    uploads: Stores

    def holds_a_queue(self) -> bool:
        """One that has been used, and has not been moved away."""

    def moved_to(self) -> str | None: ...

    def as_a_file(self) -> Path | None:
        """To be read only. None if there is no ledger."""

    def replace_with(self, draft: Path, uploads: Stores | None) -> Path | None:
        """All or nothing, and it adds those uploads to its own. Returns where the old one is."""

    def leave(self, for_place: str | None) -> Path | None:
        """This head has no more use for it. If the queue has gone to that place, no head has."""


class File:
    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)
        self.uploads: Stores = FileStores(path)

    def holds_a_queue(self) -> bool:
        return whereabouts.holds_a_queue(self._path)

    def moved_to(self) -> str | None:
        return None

    def as_a_file(self) -> Path | None:
        return self._path if self._path.exists() else None

    def replace_with(self, draft: Path, uploads: Stores | None) -> Path | None:
        if uploads:  # a sweep takes them away again, should the rest fail
            copy_uploads(uploads, self.uploads)
        return put_in_place(draft, self._path)

    def leave(self, for_place: str | None) -> Path | None:
        aside = name_aside(self._path)
        self._path.rename(aside)
        move_log(self._path, aside)
        with suppress(FileNotFoundError):
            self._path.with_name(UPLOADS_FOLDER).rename(aside.with_suffix(".uploads"))
        sync_folder(aside.parent)
        return aside
