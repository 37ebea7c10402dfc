"""The broker's rules. Events go in; ledger changes and orders for agents come out."""
