"""The broker: it keeps the ledger and the dependency graph, and decides what runs where."""
