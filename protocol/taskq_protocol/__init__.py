"""What the broker, the agent and clients agree on: types, messages, sockets and paths."""

__version__ = "0.2.0"
