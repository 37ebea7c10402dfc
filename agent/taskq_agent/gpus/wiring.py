"""How the GPUs are wired to each other and to memory. Part of the probe process."""

from contextlib import suppress
from functools import cache
from itertools import combinations

import pynvml

_NUMA_WORDS = 4
_NUMA_SCOPE_NODE = 0


@cache
def islands(indices: tuple[int, ...]) -> dict[int, int]:
    """For each GPU that NVLink joins to others, the lowest index among them."""
    island = {index: index for index in indices}
    for a, b in combinations(indices, 2):
        if island[a] != island[b] and _linked(a, b):
            low, high = sorted((island[a], island[b]))
            island = {index: low if its == high else its for index, its in island.items()}
    return {index: its for index, its in island.items() if list(island.values()).count(its) > 1}


@cache
def numa_node(index: int) -> int | None:
    with suppress(pynvml.NVMLError):
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        words = pynvml.nvmlDeviceGetMemoryAffinity(handle, _NUMA_WORDS, _NUMA_SCOPE_NODE)
        mask = sum(int(word) << 64 * position for position, word in enumerate(words))
        return (mask & -mask).bit_length() - 1 if mask else None
    return None


def _linked(a: int, b: int) -> bool:
    """By peer status, since behind an NVSwitch the links themselves end at the switch."""
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, (a, b))
        status = pynvml.nvmlDeviceGetP2PStatus(*handles, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
    except pynvml.NVMLError:
        return False
    return bool(status == pynvml.NVML_P2P_STATUS_OK)
