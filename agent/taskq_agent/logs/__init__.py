"""What nodes and relays both know of a log: its age, its copy, its pieces and its times."""
