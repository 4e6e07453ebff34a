"""Performs a lane's actions. Every call has an idempotency key, so one that is cut short can be repeated."""
