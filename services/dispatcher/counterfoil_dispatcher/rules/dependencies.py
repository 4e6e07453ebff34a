"""Which earlier cases a workflow must wait for, where a suite runs several at once."""

from collections.abc import Collection

from counterfoil.formats.answers import ASSESSMENT_PATH
from counterfoil.formats.registry import Registry
from counterfoil.v1.dispatcher_pb2 import Workflow


def cases_awaited_by(registry: Registry, workflow: Workflow, earlier: Collection[str]) -> list[str]:
    """Those of `earlier` that it takes inputs from. A self-assessment is about all that are no samples."""
    own = [trial.case_id for trial in workflow.trials]
    if any(
        ASSESSMENT_PATH in registry.case(each).deliver and not registry.sources[each].sample for each in own
    ):
        return [case_id for case_id in earlier if not registry.sources[case_id].sample]
    sources = (given.source for each in own for given in registry.case(each).inputs.values())
    return sorted({source[0] for source in sources if source and source[0] in earlier})
