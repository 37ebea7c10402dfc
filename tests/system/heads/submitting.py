"""A program that submits jobs until it is killed, and prints what it was told of each.

Each job appends its own name, which holds the time of its submit, to the file RAN.
"""

import json
import sys
import time

import taskq


def main(home, label, ran, pause):
    with taskq.Client(home, notify=lambda note: None) as client:
        while True:
            name = f"{label}-{time.monotonic():.6f}"
            try:
                job = client.submit(["sh", "-c", f'echo {name} >> "$0"', ran], name=name, cwd="/")
                print(json.dumps({"name": name, "id": job.id}), flush=True)
            except taskq.TaskqError as error:
                print(json.dumps({"name": name, "error": str(error)}), flush=True)
            time.sleep(float(pause))


if __name__ == "__main__":
    main(*sys.argv[1:])
