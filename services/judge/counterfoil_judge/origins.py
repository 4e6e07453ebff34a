"""What a trial has from outside its run: golden inputs, and originals that a repair cites. No I/O."""

from counterfoil.formats.checks.base import address_of
from counterfoil.v1.run_pb2 import Trial
from counterfoil_judge.answer_key import AnswerKey
from counterfoil_judge.lane import Lane


def resting_on_golden(lane: Lane, key: AnswerKey) -> set[str]:
    """The cases that had a golden input, or that take or judge what was made from one."""
    found: set[str] = set()
    if not any(trial.input_origins for trial in (*lane.bundle.cited_trials, *lane.bundle.trials)):
        return found
    for case_id in key.case_ids:
        origins = lane.record(case_id).trial.input_origins.values()
        sources = {each.source[0] for each in key.case(case_id).inputs.values() if each.source}
        if sources & found or any(each.kind == "golden" for each in origins):
            found.add(case_id)
    readers = (case_id for case_id in key.case_ids if _judged_cases(case_id, key) & found)
    return {*found, *readers} if found else found


def _judged_cases(case_id: str, key: AnswerKey) -> set[str]:
    checks = (each.check.body for each in key.assertions(case_id).values())
    return {address_of(name, case_id)[0] for check in checks for _, name in check.named_items()}


def audit_of(trial: Trial) -> list[str]:
    golden = sorted(name for name, origin in trial.input_origins.items() if origin.kind == "golden")
    cited = (item for item in trial.items if item.HasField("origin"))
    return [
        *(f"the input {name} is golden: the suite supplied it" for name in golden),
        *(
            f"{item.id} was bought in {item.origin.source_run_id}, as {item.origin.submission_id}"
            for item in cited
        ),
    ]
