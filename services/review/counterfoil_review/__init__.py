"""Decides whether a plan or an output is approved: by measurement, then by reviewers, then by a person."""
