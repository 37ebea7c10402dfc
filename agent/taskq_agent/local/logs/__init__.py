"""Jobs' logs on this node: how keepers write them, and how the agent has them read."""
