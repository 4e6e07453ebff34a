"""The semantic shadow: a second opinion on a diagnosis. It runs after sealing, and changes no verdict."""
