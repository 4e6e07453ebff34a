"""Reads what a user wrote from disk, and says what running it can cost."""
