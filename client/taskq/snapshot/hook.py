"""Makes a job import from its snapshot what it would have imported from the work tree.

This is copied into each snapshot as `sitecustomize.py`, and runs in the job's own Python, which
may be old and does not have taskq.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Redirector:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._root: str = settings["root"]
        self._copy: str = settings["copy"]
        self._shared = tuple(path + "/" for path in settings["shared"])

    def moved(self, path: str) -> str:
        real = os.path.realpath(path) + "/" if os.path.isabs(path) else path
        if not real.startswith(self._root + "/") or real.startswith(self._shared):
            return path
        return self._copy + real[len(self._root) : -1]

    def install(self) -> None:
        sys.path[:] = [self.moved(entry) for entry in sys.path]
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):  # setuptools' table, whose files may have gone
                mapping = getattr(module, "MAPPING", {})
                mapping.update({package: self.moved(path) for package, path in mapping.items()})
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Catches every other kind of editable install, and paths that the job adds itself."""
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next((each for each in specs if each), None)
        if path is not None or not spec or not spec.has_location or not spec.origin:
            return spec  # a submodule is found in its package, which has been moved already
        origin = self.moved(spec.origin)
        if origin == spec.origin or not os.path.exists(origin):
            return spec
        return importlib.util.spec_from_file_location(name, origin)


def _run_the_real_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _here = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(_here, "snapshot.json")) as _file:
        _Redirector(json.load(_file)).install()
    sys.path[:] = [entry for entry in sys.path if entry != _here]
    _run_the_real_sitecustomize()
