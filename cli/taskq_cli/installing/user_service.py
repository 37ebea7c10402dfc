"""The personal server as a unit of the user's own systemd, so that it starts at boot."""

import os
from contextlib import suppress
from pathlib import Path
from string import Template

from taskq.personal import PersonalServer, find_user_manager
from taskq_cli.installing.lasting import lasting_command
from taskq_cli.installing.programs import run
from taskq_cli.installing.unit import Unit, require_systemd
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.accounts import user_name
from taskq_protocol.host.home import Home

# What the server would have had from the shell that started it.
_INHERITED = (
    *("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "TASKQ_UNPACK_DIR"),
)
_WITHOUT = "the personal server also works without a unit: any command starts it"


def install(server: PersonalServer) -> None:
    require_systemd(_WITHOUT)
    server.check_startable()
    _require_lingering()
    unit, marker = _unit(), server.home.marker("has-unit")
    text = Template(unit.template).substitute(
        marker=str(marker).replace("%", "%%"),
        taskq=" ".join(map(_quoted, lasting_command())),
        environment=" ".join(_quoted(f"{name}={value}") for name, value in _environment().items()),
    )
    server.home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        unit.install(text)
        marker.touch()
        unit.restart()
    except TaskqError:
        marker.unlink(missing_ok=True)
        with suppress(TaskqError):
            unit.remove()
        unit.file.unlink(missing_ok=True)
        raise


def uninstall(server: PersonalServer) -> list[str]:
    """Returns the units that were removed."""
    unit = _unit()
    server.home.marker("has-unit").unlink(missing_ok=True)
    if not unit.installed:
        return []
    unit.remove()
    return [unit.name]


def _unit() -> Unit:
    os.environ.update(find_user_manager())
    return Unit("server", user_folder=Home.of_user().config_file.parents[1] / "systemd" / "user")


def _require_lingering() -> None:
    user = user_name(os.geteuid())
    if not Path("/var/lib/systemd/linger", user).exists():
        try:
            run("loginctl", "--no-ask-password", "enable-linger")
        except (TaskqError, FileNotFoundError):
            raise TaskqError(
                "under a user unit, systemd would end your jobs when you log out",
                f"have an administrator run `loginctl enable-linger {user}`; {_WITHOUT}",
            ) from None


def _environment() -> dict[str, str]:
    named = Home.from_environment()
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return variables | {"TASKQ_HOME": str(named.state) if named else ""}


def _quoted(word: str) -> str:
    plain = {*range(0x20, 0x7F)} - {*b'"\\'}
    text = "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return '"' + text.replace("%", "%%") + '"'
