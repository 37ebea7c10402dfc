"""The container runtimes of this node, and the images that they can run."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from taskq_protocol.messages.checkups import Finding
from taskq_protocol.messages.features import of_running
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.values import images

# In order of preference: Apptainer needs no /etc/subuid, and no CDI spec for GPUs.
_KINDS = {
    "apptainer": (images.REGISTRY, images.FOLDER, images.SIF),
    "podman": (images.REGISTRY, images.FOLDER, images.PODMANS_OWN),
}
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_USER_NAMESPACES = ("user/max_user_namespaces", "kernel/unprivileged_userns_clone")
_RELOAD = "then run `taskq reload`"


class Offer:
    def __init__(self, choice: str) -> None:
        self.choose(choice)

    def choose(self, choice: str) -> None:
        """`choice` is the setting `container_runtime`. What is installed is looked for anew."""
        self._choice = choice
        found = {name: shutil.which(name) for name in _KINDS if choice in ("auto", name)}
        self.programs = {name: str(Path(path).absolute()) for name, path in found.items() if path}
        self._has_cdi = "podman" in self.programs and _has_nvidia_spec()

    @property
    def features(self) -> tuple[str, ...]:
        kinds = dict.fromkeys(kind for name in self.programs for kind in _KINDS[name])
        return tuple(
            of_running(kind, with_gpus=with_gpus)
            for kind in kinds
            for with_gpus in (False, True)
            if self.runtime_for(kind, with_gpus=with_gpus)
        )

    def runtime_for(self, kind: str, *, with_gpus: bool) -> str | None:
        able = (name for name in self.programs if kind in _KINDS[name])
        return next((it for it in able if it != "podman" or self._has_cdi or not with_gpus), None)

    def findings(self, node: str, report: NodeReport) -> Iterator[Finding]:
        if not self.programs:
            if self._choice in _KINDS:
                message = f"container_runtime is {self._choice}, which {node} does not have"
                yield Finding("containers", "fault", message, f"install it, {_RELOAD}")
            else:
                why = (
                    "is set to run none" if self._choice == "none" else "has no Apptainer or Podman"
                )
                yield Finding("containers", "ok", f"{node} {why}, and takes no job with --image")
            return
        yield Finding("containers", "ok", f"{node} runs images with {' and '.join(self.programs)}")
        if report.only_user != "root" and (switch := _user_namespaces_off()):
            message = f"{node} allows no user namespaces, so only root can start a container"
            yield Finding("containers", "fault", message, f"raise {switch} with `sudo sysctl`")
        if report.gpus and "podman" in self.programs and not self._has_cdi:
            yield Finding(
                "containers",
                "warning",
                f"Podman on {node} knows of no GPU, so it runs only jobs that need none",
                f"`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, {_RELOAD}",
            )


def _has_nvidia_spec() -> bool:
    for path in (each for folder in _CDI_FOLDERS for each in Path(folder).glob("*")):
        with suppress(OSError):
            is_spec = path.suffix in (".json", ".yaml")
            if is_spec and re.search(
                rb"""kind['"]?\s*:\s*['"]?nvidia\.com/gpu\b""", path.read_bytes()
            ):
                return True
    return False


def _user_namespaces_off() -> str | None:
    for name in _USER_NAMESPACES:
        with suppress(OSError):
            if Path("/proc/sys", name).read_text().strip() == "0":
                return name.replace("/", ".")
    return None
