"""Reads a YAML or JSON file into its model, and names the line of whatever is wrong."""
