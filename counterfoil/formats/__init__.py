"""The files that people and agents write: what each may hold, and whether they fit one another."""
