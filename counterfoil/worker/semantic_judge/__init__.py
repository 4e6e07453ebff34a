"""A second opinion on a diagnosis. It is cast after sealing, so it can change nothing."""
