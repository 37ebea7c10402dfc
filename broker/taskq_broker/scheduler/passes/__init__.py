"""The scheduling pass, which makes every decision."""
