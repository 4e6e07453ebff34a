"""Decides whether a run passes, by its pass rate or against a baseline."""
