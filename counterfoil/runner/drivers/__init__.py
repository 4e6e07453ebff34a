"""Talks to an agent's process for one turn: as a plain command, or over the Agent Client Protocol."""
