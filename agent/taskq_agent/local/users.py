"""Whom this node acts for."""

import os

from taskq_agent import directory
from taskq_agent.account import Account
from taskq_agent.executor import Declined
from taskq_agent.settings import Settings
from taskq_protocol.host.accounts import user_name


class Users:
    def __init__(self, node: str, settings: Settings, logs: str) -> None:
        self._node, self._settings, self._logs = node, settings, logs
        self._own_user = user_name(os.geteuid())

    def account(self, user: str, wait: float = 0.05) -> Account:
        """Raises Declined if not for `user`, and OSError if the directory does not say in time."""
        if self._settings.machine.only_user not in (None, user):
            raise Declined(f"{self._node} runs only {self._own_user}'s jobs", unfit=True)
        account = directory.account(user, self._own_user, self._logs, wait)
        if account is None:
            raise Declined(f"there is no user {user} on {self._node}", unfit=True)
        if account.uid == 0 and not self._settings.machine.allow_root:
            raise Declined(f"{self._node} does not run root's jobs", unfit=True)
        return account
