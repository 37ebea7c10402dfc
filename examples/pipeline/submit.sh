#!/bin/sh
# Usage: submit.sh [FOLDER]
# Queues prepare -> train (three widths) -> evaluate, and prints the last job's id.
set -eu
here=$(dirname "$0")
folder=${1:-pipeline-output}

prepare=$(taskq submit --name prepare --gpus 0 -- python3 "$here/prepare.py" "$folder")
train=$(taskq submit --name train --gpus 0 --after "$prepare" --array 1,4,16 --time 10m \
    -- python3 "$here/train.py" "$folder")
taskq submit --name evaluate --gpus 0 --after "$train" -- python3 "$here/evaluate.py" "$folder"
