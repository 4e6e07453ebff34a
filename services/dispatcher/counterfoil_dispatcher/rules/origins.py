"""Which of a trial's inputs are not this run's own work."""

from counterfoil.v1 import run_pb2
from counterfoil.v1.kinds import GOLDEN
from counterfoil_dispatcher.rules.step import Step


def _made_from_golden(step: Step, input_name: str) -> bool:
    """What is made from a golden file is no more a test of the whole chain than the file is."""
    if input_name in step.golden:
        return True
    address = step.case.inputs[input_name].source
    if address is None:
        return False
    case_id, item_id = address
    uses = step.frozen.registry.case(case_id).items[item_id].uses
    if case_id == step.trial.case_id:
        return any(_made_from_golden(step, name) for name in uses)
    origins = step.trial_of(case_id).input_origins
    return any(name in origins and origins[name].kind == GOLDEN for name in uses)


def note_origins(step: Step) -> None:
    for name, ref in step.inputs().items():
        source = step.source(name)
        if _made_from_golden(step, name):
            step.trial.input_origins[name].CopyFrom(run_pb2.Origin(kind=GOLDEN, digests=[ref.digest]))
        elif source and source.HasField("origin"):
            step.trial.input_origins[name].CopyFrom(source.origin)
