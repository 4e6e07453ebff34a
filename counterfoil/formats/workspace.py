"""The names in an agent's workspace that belong to the host."""

TASK_FILE = "task.json"
SUMMARY_FILE = "summary.json"
CHECKPOINT_FILE = "checkpoint.json"
# What a plain agent printed, unless it wrote this file itself.
ANSWER_FILE = "answer.md"

_RESERVED_NAMES = (TASK_FILE, SUMMARY_FILE, CHECKPOINT_FILE, "inputs", "received", "skills", "schemas")


def is_reserved_path(path: str) -> bool:
    """The host lays these afresh for each turn, so an agent's changes to them are never kept."""
    return path.partition("/")[0] in _RESERVED_NAMES
