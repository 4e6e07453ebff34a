"""Finds out, before anything is scored, what can run here. Each check does the thing that it vouches for."""
