"""The broker's samples of load, as the series that the page plots."""

from collections import Counter

from taskq_protocol.load import ABSENT, HELD, SAMPLES, LoadHistory, percent

Series = list[int | None]  # percentages, the oldest first


class Hour:
    def __init__(self, history: LoadHistory) -> None:
        self.step_seconds = history.step_seconds
        self._nodes = history.nodes
        gpus = [samples for node in history.nodes.values() for samples in node.values()]
        moments = [Counter(moment) for moment in zip(*gpus, strict=True)] or [Counter()] * SAMPLES
        self.load: Series = [_mean_load(moment) for moment in moments]
        self.held: Series = [_share_held(moment) for moment in moments]

    def of(self, node: str, uuid: str) -> Series:
        samples = self._nodes.get(node, {}).get(uuid)
        return list(map(percent, samples)) if samples else [None] * len(self.load)


def share(part: float, whole: int) -> int | None:
    return round(part / whole) if whole else None


def _mean_load(moment: Counter[int]) -> int | None:
    known = [(load, n) for sample, n in moment.items() if (load := percent(sample)) is not None]
    return share(sum(load * n for load, n in known), sum(n for _, n in known))


def _share_held(moment: Counter[int]) -> int | None:
    held = sum(n for sample, n in moment.items() if sample & HELD)
    return share(100 * held, moment.total() - moment[ABSENT])
