"""Reads a request: its route, its body, its input files and its fingerprint."""
