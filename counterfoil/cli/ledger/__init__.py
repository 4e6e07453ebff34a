"""The `ledger` commands, and how their results are printed."""
