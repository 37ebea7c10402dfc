"""The agent's side of its sweepers. A disk that hangs holds up only its own user's, on it."""

import json
import logging
import os
from collections import defaultdict

from taskq_agent.children import Child
from taskq_agent.local.claims import Claim
from taskq_agent.local.result_file import folder_beside
from taskq_agent.loop import Callback, Loop

log = logging.getLogger(__name__)

_AT_ONCE = 8  # claims, so that a sweeper's answer fits in a message
_TRY_AGAIN_SECONDS = 10.0

_Place = tuple[int, str]  # a uid, and the folder that holds its jobs' own


class Sweepers:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiting: defaultdict[_Place, list[Claim]] = defaultdict(list)
        self._then: dict[str, Callback] = {}

    def sweep(self, claim: Claim) -> None:
        place = claim.uid, os.path.dirname(claim.temporary_folders[0])
        self._then[claim.key] = lambda: None
        self._waiting[place].append(claim)
        if len(self._waiting[place]) == 1:
            self._start(place)

    def once_swept(self, key: str, then: Callback) -> None:
        """A claim is the only note of its folder, and has to stay for an agent that restarts."""
        if key in self._then:
            self._then[key] = then
        else:
            then()

    def _start(self, place: _Place) -> None:
        claims = self._waiting[place][:_AT_ONCE]
        folders = [folder for claim in claims for folder in claim.temporary_folders]
        folders += [folder_beside(folder) for folder in folders]

        def try_again() -> None:
            self._loop.later(_TRY_AGAIN_SECONDS, lambda: self._start(place))

        def on_answer(message: bytes) -> None:
            sweeper.dismiss()
            for folder in json.loads(message):
                log.warning(
                    "%s cannot delete all of the temporary folder %r", claims[0].user, folder
                )
            self._finish(place, len(claims))

        try:
            sweeper = Child(
                self._loop,
                "taskq_agent.local.sweeper",
                [str(place[0]), *folders],
                on_message=on_answer,
                on_exit=try_again,
            )
        except OSError:
            try_again()

    def _finish(self, place: _Place, count: int) -> None:
        waiting = self._waiting.pop(place)
        if rest := waiting[count:]:
            self._waiting[place] = rest
            self._start(place)
        for claim in waiting[:count]:
            self._then.pop(claim.key)()
