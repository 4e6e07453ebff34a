"""The loops that move a run on: read a workflow's state, perform its next action, save, and repeat."""
