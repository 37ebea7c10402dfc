"""Running attempts through other schedulers."""
