"""The page of `taskq web`, and its metrics. It needs the `web` extra."""
