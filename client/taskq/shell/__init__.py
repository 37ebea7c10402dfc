"""An interactive shell that is a job, on the terminal of whoever asked for it."""
