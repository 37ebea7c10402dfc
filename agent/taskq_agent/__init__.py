"""The agent: it reports one machine to the broker, and runs attempts there."""
