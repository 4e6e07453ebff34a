"""Runs any program under a budget, with its paid calls sent through the proxy."""
