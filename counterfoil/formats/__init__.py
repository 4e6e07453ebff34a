"""Declares the files that people and agents write. `counterfoil.suites` loads them."""
