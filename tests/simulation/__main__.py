"""`python -m tests.simulation SEED [COUNT]` runs that many seeds, from that one on."""

import sys
import traceback
from collections import Counter

from tests.simulation.world import simulate

first, count = map(int, [*sys.argv[1:], 1][:2])
happened, failed = Counter(), []
for seed in range(first, first + count):
    try:
        happened += simulate(seed)
    except Exception as error:
        failed.append(seed)
        traceback.print_exception(error, limit=None if count == 1 else -1)
for what, times in sorted(happened.items()):
    print(f"{times:10,}  {what}")
print(f"{count - len(failed):,} of {count:,} seeds kept every promise")
sys.exit(bool(failed))
