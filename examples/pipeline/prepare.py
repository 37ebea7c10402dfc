"""Usage: prepare.py FOLDER. Draws points from two interleaved half moons, and splits them."""

import json
import math
import random
import sys
from pathlib import Path

POINTS = 1200
NOISE = 0.15


def draw(rng: random.Random) -> tuple[float, float, int]:
    label, angle = rng.randrange(2), rng.uniform(0, math.pi)
    x, y = math.cos(angle), math.sin(angle)
    if label:
        x, y = 1 - x, 0.5 - y
    return rng.gauss(x, NOISE), rng.gauss(y, NOISE), label


def main(folder: Path) -> None:
    rng = random.Random(0)
    points = [draw(rng) for _ in range(POINTS)]
    splits = {"train": points[:800], "validation": points[800:1000], "test": points[1000:]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data.json").write_text(json.dumps(splits))
    for name, split in splits.items():
        print(f"{name}: {len(split)} points")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
