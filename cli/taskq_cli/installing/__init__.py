"""Putting taskq under systemd."""
