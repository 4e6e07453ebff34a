"""Reads the ledger, and settles what is in doubt there."""
