"""Decides each trial's verdict from its sealed bundle, and compares runs.

`judging.py` runs a case's `checks/`, `blockers.py` says who owns what stopped it, and `verdict.py` decides.
"""
