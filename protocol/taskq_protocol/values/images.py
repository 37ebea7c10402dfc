"""What `--image` and `--mount` name. Keepers use this, so it needs only the standard library."""

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from taskq_protocol.values.paths import is_within

# The kinds of image, each of which some runtimes can run. A folder is written with a last slash.
REGISTRY, FOLDER, SIF, PODMANS_OWN = "registry", "folder", "sif", "podmans-own"

SIF_SCHEMES = ("oras://", "library://")
LOCAL_PREFIX = "localhost/"

# Its bash, or else its sh. The user's own ~/.bashrc would put the node's programs first.
IMAGES_SHELL = ("/bin/bash", "--norc")

HUB = "docker.io"

_OF_THE_NODE = (
    r"PATH|LD_\w+|(C|C_INCLUDE_|CPLUS_INCLUDE_|LIBRARY_|PKG_CONFIG_|MAN|INFO|LOC|GCONV_|CLASS)PATH"
    r"|PYTHON(HOME|PATH|STARTUP|USERBASE|EXECUTABLE)|VIRTUAL_ENV\w*|UV_PROJECT_ENVIRONMENT"
    r"|_?(CONDA|MAMBA|PYENV|PIXI|NVM|SPACK|CE)_\w+|CMAKE_(PREFIX_PATH|ARGS)"
    r"|(CUDA|CUDNN|NCCL|MPI|JAVA|R|ROCM|OPAL)_(HOME|PATH|ROOT|DIR|PREFIX)|R_LIBS\w*|PERL5LIB|NODE_PATH"
    r"|MODULE(PATH|SHOME)\w*|LOADEDMODULES|_LMFILES_|_*LMOD_\w+|_ModuleTable\w+"
    r"|BASH_FUNC_(_?module\w*|ml|scl|switchml|which|_?spack\w*)%%"
    r"|BASH_ENV|ENV|PS1|PROMPT_COMMAND|SHELL|_"
)


def kind_of(image: str) -> str:
    if image.startswith("/"):
        return FOLDER if image.endswith("/") else SIF
    if image.startswith(SIF_SCHEMES):
        return SIF
    return PODMANS_OWN if image.startswith(LOCAL_PREFIX) else REGISTRY


def registry_of(image: str) -> str | None:
    first, slash, _ = image.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else None


def full_name(image: str) -> str:
    """As Docker reads it, so that no runtime searches registries of its own choice."""
    registry = registry_of(image) or HUB
    path = image.removeprefix(f"{registry}/")
    name = f"{registry}/library/{path}" if registry == HUB and "/" not in path else None
    name = name or f"{registry}/{path}"
    if "@" in name:  # the digest decides, and some runtimes refuse a tag beside it
        return f"{repository_of(name)}@{name.partition('@')[2]}"
    return name if ":" in posixpath.basename(name) else f"{name}:latest"


def repository_of(image: str) -> str:
    parent, name = posixpath.split(image.partition("@")[0])
    return posixpath.join(parent, name.partition(":")[0])


def names_the_nodes_software(variable: str) -> bool:
    """That was not built for the image, so a container does not inherit such a variable."""
    return bool(re.fullmatch(_OF_THE_NODE, variable))


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool = False

    @classmethod
    def parse(cls, text: str) -> "Mount":
        """From the form in which it travels: `/SOURCE:/TARGET[:ro]`."""
        source, target, *flags = text.split(":")
        return cls(source, target, bool(flags))

    def __str__(self) -> str:
        return f"{self.source}:{self.target}{':ro' * self.read_only}"


def outside_path(path: str, mounts: Iterable[Mount]) -> str:
    """What the node calls a path of the container's."""
    covering = [each for each in mounts if is_within(path, each.target)]
    if mount := max(covering, key=lambda each: len(each.target), default=None):
        return mount.source + path[len(mount.target) :]
    return path
