"""The checks that judge.yaml may use. The judge's `checks/` runs each, in the file of the same name."""
