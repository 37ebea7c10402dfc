"""The agent's event loop, whose chores outlast a shortage."""

from taskq_agent.shortages import is_shortage
from taskq_protocol.wire import loop
from taskq_protocol.wire.loop import Callback, Timer

__all__ = ["Callback", "Loop", "Timer"]


class Loop(loop.Loop):
    def every(self, seconds: float, callback: Callback) -> None:
        def run() -> None:
            try:
                callback()
            except OSError as error:
                if not is_shortage(error):  # or else its next turn may do better
                    raise

        super().every(seconds, run)
