"""The state of this machine's GPUs."""
