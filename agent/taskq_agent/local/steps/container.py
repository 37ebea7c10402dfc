"""The runtime for a job's --image, and a folder in which its user's images are kept."""

import os
from pathlib import Path

from msgspec.structs import asdict

from taskq_agent.account import Account
from taskq_agent.errands import Lane
from taskq_agent.executor import Declined
from taskq_agent.local.bursts import is_local
from taskq_agent.local.containers.offer import Offer
from taskq_agent.local.containers.plan import Plan
from taskq_agent.local.steps.step import Draft, Step
from taskq_agent.local.user_folders import make_user_folder
from taskq_agent.settings import Settings
from taskq_protocol.host.home import Home
from taskq_protocol.messages.attempts import ContainerFacts
from taskq_protocol.values import images
from taskq_protocol.values.images import Mount

_ANSWER_SECONDS = 2.0


class ContainerStep(Step):
    def __init__(self, offer: Offer, home: Home, settings: Settings) -> None:
        self._offer, self._home, self._settings = offer, home, settings
        self._state_is_local = is_local(home.state.stat().st_dev)
        self._lane = Lane("it", _ANSWER_SECONDS)
        self._choose_folder()
        settings.on_change(self._choose_folder)

    def prepare(self, draft: Draft) -> None:
        launch, claim = draft.launch, draft.claim
        if launch.image is None:
            return
        with_gpus, facts = bool(claim.allocation.gpus), launch.container or ContainerFacts()
        runtime = self._offer.runtime_for(images.kind_of(launch.image), with_gpus=with_gpus)
        if runtime is None:
            raise Declined(f"{claim.node} has no runtime for {launch.image}", unfit=True)
        try:
            storage = self._lane.call(lambda: self._storage_of(draft.account))
        except OSError as error:
            why = f"cannot keep images in {self._folder} on {claim.node}: {error.strerror}"
            raise Declined(f"{why}; see image_dir under [agent]", unfit=True) from None
        claim.container = Plan(
            runtime=runtime,
            program=self._offer.programs[runtime],
            storage=storage,
            image=launch.image,
            mounts=launch.mount or (),
            folder=launch.cwd,
            with_gpus=with_gpus,
            **asdict(facts),
        )
        claim.cwd = images.outside_path(launch.cwd, map(Mount.parse, launch.mount or ()))

    def _choose_folder(self) -> None:
        configured = self._settings.config.image_dir
        self._folder = self._home.image_folder(configured)
        if not configured and not self._state_is_local:  # overlays need a local disk
            self._folder = Path(f"/var/tmp/taskq-images-{os.geteuid()}")

    def _storage_of(self, account: Account) -> str:
        make_user_folder(own := self._folder / str(account.uid), account.uid)
        return str(own.resolve())
