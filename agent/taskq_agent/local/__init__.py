"""Running attempts as processes on this machine."""
