"""The ledger: decides whether a request may be bought, and records what became of it."""
