"""Drives runs: plans each, decides and performs what its lanes do next, and seals it.

`rules/next_action.py` decides, `executors/` act, and `drivers/` loop over the two and save each step.
"""
