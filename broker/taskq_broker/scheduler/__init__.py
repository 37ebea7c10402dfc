"""Which waiting job goes where, and why the others wait."""
