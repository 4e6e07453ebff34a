"""Reads a dataset into samples, and fills a case's template from each."""
