"""Text for people to read. Commands import these modules, and so rich, only to draw."""
