"""Requests that the host sends itself: a participant's plan, or a `generate` agent's prompt."""
