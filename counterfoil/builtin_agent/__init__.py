"""A small tool-using ACP agent, for a participant that is only a model."""
