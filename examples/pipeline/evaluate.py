"""Usage: evaluate.py FOLDER. Picks the best network on the validation set, and tests it."""

import json
import sys
from pathlib import Path

from network import Network


def main(folder: Path) -> None:
    data = json.loads((folder / "data.json").read_text())
    networks = [Network(**json.loads(path.read_text())) for path in folder.glob("model-*.json")]
    networks.sort(key=lambda network: len(network.hidden))
    for network in networks:
        accuracy = network.accuracy(data["validation"])
        print(f"width {len(network.hidden)}: validation accuracy {accuracy:.1%}")
    best = max(networks, key=lambda network: network.accuracy(data["validation"]))
    print(f"best is width {len(best.hidden)}: test accuracy {best.accuracy(data['test']):.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
