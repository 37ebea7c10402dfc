"""The launches that wait for their upload's copy. Each copy has one unpacker, however many wait."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from taskq_agent.account import Account
from taskq_agent.children import Child
from taskq_agent.executor import Tell
from taskq_agent.local.uploads import unpacker
from taskq_agent.local.uploads.unpacker import FETCHING, Task, Word
from taskq_agent.loop import Loop
from taskq_agent.uploads.relocating import in_its_copy
from taskq_agent.uploads.store import HeadStore
from taskq_protocol.host.config import AgentConfig
from taskq_protocol.host.home import Home
from taskq_protocol.messages.attempts import Launch, Relayed
from taskq_protocol.messages.uploads import Upload
from taskq_protocol.wire.codec import Malformed, pack, unpack

_DROPPER = f"{__package__}.dropper"
_TRUSTED_SECONDS = 60.0  # after which a copy is looked for again, in case it has been deleted


@dataclass(slots=True)
class _Unpacking:
    child: Child
    message: str = FETCHING
    waiting: dict[str, Callable[[Word], None]] = field(default_factory=dict)  # by attempt


class Copies:
    def __init__(self, loop: Loop, home: Home, config: AgentConfig, node: str, tell: Tell) -> None:
        self._folder, self.store = home.upload_folder(config.upload_dir), HeadStore.of(home)
        self._loop, self._node, self._tell = loop, node, tell
        self._under_way: dict[str, _Unpacking] = {}
        self._seen_at: dict[str, float] = {}

    def place(self, user: str, job: str, upload: Upload) -> str:
        return f"{self._folder}/{user}/{upload.name(job)}"

    def ready(self, launch: Launch, account: Account, or_else: Callable[[Word], None]) -> bool:
        """Whether it has its copy, or needs none. If not, `or_else` is called. Raises OSError."""
        if launch.upload is None:
            return True
        place = self.place(launch.user, launch.job, launch.upload)
        if place in self._seen_at and time.monotonic() - self._seen_at[place] < _TRUSTED_SECONDS:
            return True
        if place not in self._under_way:
            self._under_way[place] = _Unpacking(self._start(launch.upload, place, account))
        self._under_way[place].waiting[launch.key] = or_else
        self._tell(Relayed(launch.key, message=self._under_way[place].message))
        return False

    def settled(self, launch: Launch) -> Launch:
        """As it is to run."""
        if launch.upload is None:
            return launch
        return in_its_copy(launch, self.place(launch.user, launch.job, launch.upload))

    def word_on(self, key: str) -> Relayed | None:
        waited_for = (each for each in self._under_way.values() if key in each.waiting)
        return next((Relayed(key, message=each.message) for each in waited_for), None)

    def abandon(self, key: str) -> None:
        for place, unpacking in list(self._under_way.items()):
            if unpacking.waiting.pop(key, None) and not unpacking.waiting:
                self._under_way.pop(place).child.kill()

    def drop(self, user: str, names: list[str]) -> None:
        with suppress(OSError):
            arguments = [user, f"{self._folder}/{user}", *names]
            Child(self._loop, _DROPPER, arguments, on_message=lambda _: None, on_exit=lambda: None)

    def _start(self, upload: Upload, place: str, account: Account) -> Child:
        killed = Word("unfit", f"what was copying its upload to {self._node} was killed")

        def on_message(message: bytes) -> None:
            try:
                self._on_word(place, unpack(message, Word))
            except Malformed:
                self._on_word(place, killed)

        child = Child(
            self._loop,
            unpacker.__name__,
            on_message=on_message,
            on_exit=lambda: self._on_word(place, killed),
        )
        brief = replace(upload, left_out=())
        task = Task(upload=brief, place=place, account=account, store=self.store, node=self._node)
        child.send(pack(task))
        return child

    def _on_word(self, place: str, word: Word) -> None:
        unpacking, now = self._under_way[place], time.monotonic()
        unpacking.message = word.message = word.message[:2000]
        for key in unpacking.waiting:
            self._tell(Relayed(key, message=word.message if word.state == "waiting" else None))
        if word.state == "waiting":
            return
        self._under_way.pop(place).child.dismiss()
        self._seen_at = {it: at for it, at in self._seen_at.items() if now - at < _TRUSTED_SECONDS}
        if word.state == "done":
            self._seen_at[place] = now
        for then in unpacking.waiting.values():
            then(word)
