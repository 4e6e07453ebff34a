"""Runs an evaluation, from its readiness checks to its gate. The sequence is in `execute`."""
