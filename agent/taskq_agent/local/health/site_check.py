"""The site's own test of the node: `health_check`, at the start and then again and again."""

from taskq_agent.local.health.examiner import Examiner, Verdict
from taskq_agent.local.site_text import agents_environment
from taskq_agent.loop import Callback, Loop, Timer
from taskq_agent.settings import Settings
from taskq_protocol.values.units import format_duration

_WHILE_FAILING_SECONDS = 5.0


class SiteCheck:
    def __init__(self, loop: Loop, settings: Settings, changed: Callback) -> None:
        self.problem: str | None = None
        self._loop, self._settings, self._changed = loop, settings, changed
        self._examiner = Examiner(loop, "taskq_agent.local.health.command", "health_check")
        self._text: str | None = None
        self._next: Timer | None = None  # None while a check runs, or if there is none
        self._follow_settings()
        settings.on_change(self._on_new_settings)

    def _on_new_settings(self) -> None:
        self._follow_settings()
        self._changed()

    def _follow_settings(self) -> None:
        text = self._settings.config.health_check
        is_new, self._text = text != self._text, text
        if is_new:
            self._examiner.abandon()
            self.problem = "health_check has yet to pass" if text else None
        if self._next:
            self._next.cancel()
        self._next = self._loop.later(0, self._run) if text and (is_new or self._next) else None

    def _run(self) -> None:
        self._next, seconds = None, float(self._settings.config.health_check_timeout)
        arguments = [str(self._text), str(seconds), format_duration(seconds)]
        self._examiner.run(arguments, self._on_verdict, agents_environment(), seconds)

    def _on_verdict(self, verdict: Verdict) -> None:
        pause = float(self._settings.config.health_check_interval)
        self._next = self._loop.later(
            min(pause, _WHILE_FAILING_SECONDS) if verdict.problem else pause, self._run
        )
        self.problem = verdict.problem
        self._changed()
