"""The jobs that could start, and their order. It knows nothing of nodes."""
