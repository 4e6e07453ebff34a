"""Buys a request once and follows it to its outputs. `sender` explains the protocol."""
