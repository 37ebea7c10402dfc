"""Usage: train.py FOLDER. Trains one network, as wide as this task's index in its array."""

import json
import os
import random
import sys
from dataclasses import asdict
from pathlib import Path

from network import Network

EPOCHS = 20
LEARNING_RATE = 0.05


def main(folder: Path, units: int) -> None:
    data = json.loads((folder / "data.json").read_text())
    rng = random.Random(units)
    network = Network.initial(units, rng)
    for epoch in range(1, EPOCHS + 1):
        rng.shuffle(data["train"])
        for point in data["train"]:
            network.learn(point, LEARNING_RATE)
        print(f"epoch {epoch}: validation accuracy {network.accuracy(data['validation']):.1%}")
    (folder / f"model-{units}.json").write_text(json.dumps(asdict(network)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ.get("TASKQ_ARRAY_INDEX") or 8))
