"""Measurements of taskq beside its peers. docs/performance.md has the method."""
