"""Counterfoil from Python. The command line and the console are built on it."""
