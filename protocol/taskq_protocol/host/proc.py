"""What /proc says of a process, for those who do without psutil. Keepers use this too."""

import os


def stat_fields(pid: int | str = "self") -> list[bytes]:
    """Those after its name, which may hold anything. Raises OSError."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(4096).rpartition(b")")[2].split()


def parent_of(pid: int) -> int:
    return int(stat_fields(pid)[1])


def first_variables(pid: int | str = "self") -> dict[str, str]:
    """As the process was started with them: in the C locale, Python adds LC_CTYPE to its own."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        return variables_in(file.read())


def variables_in(environ: bytes) -> dict[str, str]:
    entries = (os.fsdecode(each).partition("=") for each in environ.split(b"\0"))
    return {name: value for name, _, value in entries if name}
