"""Statistics of two agents' scores on the same cases. The case is the unit."""
