#!/bin/sh
# Usage: start.sh [OPTIONS OF taskq submit]...
# Queues JupyterLab, prints its address, and forwards its port until Ctrl-C.
set -eu

# In a variable, since the node's other users can read a command's arguments.
JUPYTER_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export JUPYTER_TOKEN
# Others on the node may have 8888.
port=$((20000 + $(od -An -N2 -tu2 /dev/urandom) % 10000))
# Another number here, since this machine may be the node.
here=$((port - 10000))

job=$(taskq submit --name jupyter --env JUPYTER_TOKEN "$@" \
    jupyter lab --no-browser --ip 127.0.0.1 --port "$port" --ServerApp.port_retries=0 \
    --KernelManager.transport=ipc)

echo "open http://127.0.0.1:$here/lab?token=$JUPYTER_TOKEN"
echo "to connect again: taskq port $job $here:$port; to stop it: taskq cancel $job"
exec taskq port "$job" "$here:$port"
