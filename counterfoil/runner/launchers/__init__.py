"""Starts an agent's process: unconfined, in a bubblewrap sandbox, or in a Kubernetes pod."""
