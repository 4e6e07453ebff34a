"""Calls to language models: bounded before they are sent, and metered as their replies pass."""
