"""Jobs that run for exactly as long as a test wants."""

import shlex

import psutil

from tests.harness.waiting import eventually


class Gate:
    """`command` is shell text that waits here until `open`. Many jobs can share one gate."""

    def __init__(self, folder):
        self._arrivals, self._opened = folder / "arrivals", folder / "opened"
        self._arrivals.touch()
        self._arrivals.chmod(0o666)
        arrivals, opened = shlex.quote(str(self._arrivals)), shlex.quote(str(self._opened))
        self.wait = f"echo $$ >>{arrivals}; until [ -e {opened} ]; do sleep 0.05; done"
        self.command = f"{self.wait}; exit $(cat {opened})"

    @property
    def arrivals(self):
        """The pid of each shell that has come this far."""
        return [int(pid) for pid in self._arrivals.read_text().split()]

    def reached(self, count=1):
        """Waits for that many arrivals, and returns the process of the last of them."""
        eventually(lambda: len(self.arrivals) >= count)
        return psutil.Process(self.arrivals[count - 1])

    def open(self, exit_code=0):
        draft = self._opened.with_suffix(".new")
        draft.write_text(str(exit_code))
        draft.chmod(0o644)
        draft.rename(self._opened)
