#!/bin/sh
# Serves the model, evaluates it three ways, and prints the evaluation's id.
set -e
cd "$(dirname "$0")"
model=$(taskq submit --service --ready http:/health --gpus 0 --cpus 0 python3 serve.py)
taskq submit --needs "$model" --gpus 0 --sweep digits=1,3,5 python3 evaluate.py '{digits}'
