"""Starts each workflow's agent in a Job of its own, with a runner beside it."""
