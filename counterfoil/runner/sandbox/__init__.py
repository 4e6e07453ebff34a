"""Decides which of this machine's files an agent may see. A launcher enforces it."""
