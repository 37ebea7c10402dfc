"""One rule for each request of a client."""
