"""What jobs take from the process that submits them. It is read once for each request."""

from functools import cached_property

from taskq.conditions import own_conditions
from taskq.submit.environment import current_umask, this_folder, working_folder
from taskq_protocol.messages.specs import Conditions


class Submitter:
    @cached_property
    def cwd(self) -> str:
        return working_folder(None)

    @cached_property
    def folder(self) -> tuple[str, ...]:
        return this_folder()

    @cached_property
    def umask(self) -> int:
        return current_umask()

    @cached_property
    def conditions(self) -> Conditions:
        return own_conditions()
