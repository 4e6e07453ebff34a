"""Runs the checks of judge.yaml. `counterfoil.formats.checks` declares each, in the file of the same name."""
