"""Who owns an attempt that did not end by itself. The dispatcher and the judge must agree on it."""

from counterfoil.v1 import run_pb2
from counterfoil.v1.names import name_of


def crash_blocker(attempt: run_pb2.Attempt) -> run_pb2.Blocker:
    """An exit status or a timeout does not tell the agent's fault from its machine's. A lost pod does."""
    owner = run_pb2.OWNER_ENVIRONMENT if attempt.ending == run_pb2.ENDING_POD_LOST else run_pb2.OWNER_UNKNOWN
    return run_pb2.Blocker(
        code=name_of(run_pb2.Ending, attempt.ending).lower(), owner=owner, detail=attempt.detail
    )
