"""Work as a count, which unlike time is the same on a busy machine."""

import cProfile


def calls(action):
    """Of functions, Python's own too."""
    profile = cProfile.Profile()
    profile.runcall(action)
    return sum(entry.callcount for entry in profile.getstats())
