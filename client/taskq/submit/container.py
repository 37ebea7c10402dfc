"""`--image` and `--mount`."""

import os
import re
from collections.abc import Iterable

from taskq import values
from taskq.bounded import at_most
from taskq.submit.environment import working_folder
from taskq.text import OsText, wire_text
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values import images
from taskq_protocol.values.images import Mount
from taskq_protocol.values.lookalikes import plain

_PATH = r"[/~$]|\.\.?(/|\Z)|(?!\w+://).*(/|\.(sif|simg|sqsh|squashfs))\Z"
_ARCHIVE = r".*\.(tar|tgz|tar\.\w+)\Z"
_PART = r"[a-z0-9]+([._-]+[a-z0-9]+)*"
_NAME = (
    rf"(?a)([A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?/)?{_PART}(/{_PART})*"
    r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?"
)
_EXAMPLES = "write ubuntu:24.04, nvcr.io/nvidia/pytorch:25.01-py3 or ./image.sif"
_MOUNT_FORM = "write SOURCE[:TARGET][:ro], as in /data or ./inputs:/in:ro"
_PATH_BYTES = 4095


def read_image(option: str, given: OsText) -> str:
    text = wire_text(option, given)
    is_here = _is_image_here(text) or (re.match(_ARCHIVE, text) and os.path.isfile(text))
    if is_here or isinstance(given, os.PathLike) or re.match(_PATH, text):
        return _image_path(option, text)
    text = plain(text)
    if text.startswith(images.SIF_SCHEMES) and re.fullmatch(r"(?a)\w+://[\w.:/@+-]{1,512}", text):
        return text
    name = text.removeprefix("docker://")
    if "://" in name or name.startswith(("docker-daemon:", "docker-archive:", "oci-archive:")):
        raise InvalidInput(f"{option}: taskq cannot fetch {text[:200]}", _EXAMPLES)
    if len(name) > 512 or not re.fullmatch(_NAME, name):
        has_capitals = len(name) <= 512 and re.fullmatch(_NAME, name.lower())
        hint = "only its tag may have capitals" if has_capitals else _EXAMPLES
        raise InvalidInput(f"{option}: {text[:200]!r} is not the name of an image", hint)
    if name == text and not images.registry_of(name):
        from taskq_protocol.host.podman_store import find_image

        # Or a node would pull a stranger's image of the same name.
        if (own := find_image(name, os.environ)) and own.name.startswith(images.LOCAL_PREFIX):
            return own.name
    return name if name == text or images.registry_of(name) else images.full_name(name)


def _is_image_here(text: str) -> bool:
    """A folder of the project may well be called `python` too, but it has no shell."""
    return os.path.lexists(os.path.join(text, "bin/sh")) if text and "\0" not in text else False


def _image_path(option: str, text: str) -> str:
    path = _absolute(option, text)
    if os.path.isdir(path) or text.endswith("/"):
        if path == "/" or (os.path.isdir(path) and not _is_image_here(path)):
            raise InvalidInput(f"{option}: the folder {path} is not an image", "one has bin/sh")
        return f"{path.rstrip('/')}/"
    if re.match(_ARCHIVE, path):
        hint = "load it with `podman load`, or convert it with `apptainer build`"
        raise InvalidInput(f"{option}: {path} is an archive", hint)
    return path


def read_mounts(option: str, given: OsText | Iterable[OsText]) -> tuple[str, ...] | None:
    texts = at_most(limits.ITEMS_A_LIST, values.one_or_many(given), f"values for {option}")
    mounts: dict[str, Mount] = {}
    for mount in (_mount(option, wire_text(option, text)) for text in texts):
        if mounts.setdefault(mount.target, mount) != mount:
            raise InvalidInput(f"{option}: {mount.target} is given twice", "keep one of them")
    return tuple(map(str, mounts.values())) or None


def _mount(option: str, text: str) -> Mount:
    parts = text.split(":")
    flag = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else None
    if len(parts) > 2 or not all(parts) or re.match(r"(type|src|source)=", text):
        raise InvalidInput(f"{option}: cannot read {text[:200]!r}", _MOUNT_FORM)
    source = _absolute(option, parts[0])
    target = values.path(option, parts[1]) if parts[1:] else source
    if not target.startswith("/"):
        raise InvalidInput(f"{option}: the target {target!r} is not an absolute path", _MOUNT_FORM)
    target = "/" + os.path.normpath(target).lstrip("/")
    if target == "/":
        raise InvalidInput(f"{option}: a mount at / would hide the image", f"write {source}:/host")
    if ":" in source + target or len(target) > _PATH_BYTES:
        raise InvalidInput(f"{option}: cannot mount {source[:200]}", "name it by a symbolic link")
    return Mount(source, target, flag == "ro")


def _absolute(option: str, text: str) -> str:
    path = working_folder(values.path(option, text))
    if len(path) > _PATH_BYTES or re.search(r"[\n\r]", path):
        raise InvalidInput(f"{option}: the path is too long, or holds a line break")
    return path


def check_container(spec: JobSpec, *, has_dependencies: bool) -> None:
    """A path need not be here if the job names its nodes, or an earlier job may make it."""
    if spec.image is None:
        raise InvalidInput("--mount adds a folder to a container", "name its image with --image")
    if spec.on or has_dependencies or spec.away_home:
        return
    paths = [("--mount", Mount.parse(each).source) for each in spec.mount or ()]
    for option, path in [*paths, ("--image", spec.image)]:
        if path.startswith("/") and not os.path.exists(path):
            hint = "if only the nodes have it, add --on local"
            raise InvalidInput(f"{option}: {path} does not exist", hint)
