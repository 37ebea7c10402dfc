"""What these commands say that they are."""

from collections.abc import Container

# Clients choose their options by this number, so it is the release whose behaviour is followed.
SLURM_VERSION = "22.05.8"
VERSION_LINE = f"slurm {SLURM_VERSION}"


def answers_about_itself(given: Container[str], manual: str) -> bool:
    """Whether the options that were `given` asked only for this."""
    if "help" in given or "usage" in given:
        print(manual, end="")
    elif "version" in given:
        print(VERSION_LINE)
    else:
        return False
    return True
