"""A clock to judge ages by, which setting the machine's clock does not move.

The kernel's uptime proves how much time has passed within a boot, also while taskq was not
running. Only the wall clock can tell how long a machine was off, so that time is kept apart.
"""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

_SMALLEST_JUMP = 2.0
_JUMPS_KEPT = 500
# A wrong clock is mostly put right by then, and takes its false downtime with it.
_PROBATION_SECONDS = 86400.0
# Of any age, the most that one stretch of downtime can make up.
_DOWNTIME_SHARE = 0.1


class Uptime(NamedTuple):
    boot: str
    seconds: float


def read_uptime() -> Uptime:
    boot, descriptor = _this_boot()
    return Uptime(boot, float(os.pread(descriptor, 64, 0).split()[0]))


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@cache
def _this_boot() -> tuple[str, int]:
    return boot_id(), os.open("/proc/uptime", os.O_RDONLY)


class Jump(Struct, array_like=True):
    """A move of the wall clock that uptime does not account for."""

    at: float  # in steady time
    seconds: float
    downtime: float = 0.0  # the part of it in which the machine may have been off


class SteadyClock(Struct):
    """Steady time is the wall clock less all its jumps. The fields are of the last reading."""

    wall: float
    boot: str = ""
    uptime: float = 0.0
    skew: float = 0.0  # the sum of the jumps
    jumps: list[Jump] = []

    @property
    def now(self) -> float:
        return self.wall - self.skew

    def observe(self, wall: float, uptime: Uptime) -> Jump | None:
        passed = wall - self.wall
        rebooted = uptime.boot != self.boot or uptime.seconds < self.uptime
        if rebooted:
            proven = max(0.0, min(uptime.seconds, passed)) if self.boot else 0.0
        else:
            proven = uptime.seconds - self.uptime
        self.wall, (self.boot, self.uptime) = wall, uptime
        seconds = passed - proven
        if abs(seconds) < _SMALLEST_JUMP:
            return None
        self.skew += seconds
        jump = Jump(self.now, seconds, max(0.0, seconds) if rebooted else 0.0)
        self._offset_against_earlier(jump)
        self.jumps.append(jump)
        if len(self.jumps) > _JUMPS_KEPT:
            self.jumps[1].seconds += self.jumps[0].seconds
            del self.jumps[0]
        return jump

    def catch_up(self, steady: float) -> None:
        """Time is known to have reached `steady` since the last reading."""
        passed = max(0.0, steady - self.now)
        self.wall += passed
        self.uptime += passed

    def move_to(self, here: Uptime, there: float | None) -> None:
        """To another machine. `there` is the uptime that the last one would have now, if known.

        Without it, nothing proves that any time has passed, as when a machine was off.
        """
        if there is None or there < self.uptime - _SMALLEST_JUMP:
            self.boot = ""
        else:
            self.boot, self.uptime = here.boot, here.seconds - max(0.0, there - self.uptime)

    def ago(self, age: float) -> float:
        """The latest steady time that is surely `age` seconds past."""
        point, left, later_downtime = self.now, age, 0.0
        for jump in reversed(self.jumps):
            if point - jump.at >= left:
                break
            point, left = jump.at, left - (point - jump.at)
            if self.now - jump.at + later_downtime >= _PROBATION_SECONDS:
                left -= min(jump.downtime, age * _DOWNTIME_SHARE)
            later_downtime += jump.downtime
            if left <= 0:
                return point - _SMALLEST_JUMP
        return point - left

    def apparent_age(self, age: float) -> float:
        """How old a file must look by the wall clock, to be surely `age` seconds old."""
        since, skew, least_skew = self.ago(age), self.skew, self.skew
        for jump in reversed(self.jumps):
            if jump.at <= since:
                break
            skew -= jump.seconds
            least_skew = min(least_skew, skew)
        return self.wall - (since + least_skew)

    def _offset_against_earlier(self, jump: Jump) -> None:
        """A clock that went wrong and was put right tells of no downtime."""
        for earlier in reversed(self.jumps):
            rest = earlier.seconds + jump.seconds
            if abs(rest) <= abs(jump.seconds) * _DOWNTIME_SHARE:
                for each in (earlier, jump):
                    each.downtime = min(each.downtime, max(0.0, rest))
                return
