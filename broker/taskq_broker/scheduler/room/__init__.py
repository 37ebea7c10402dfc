"""What nodes have free, and where a demand fits. It knows nothing of the queue."""
