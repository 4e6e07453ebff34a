"""The provider that needs no model: a criterion is met if the answer has one of its phrases."""

from counterfoil.formats.rubric import Finding
from counterfoil.v1 import judge_pb2 as pb
from counterfoil.worker.semantic_judge.packets import NoOpinion, opinion


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def ask(context: pb.SemanticContext) -> pb.SemanticPacket:
    answer, findings = _plain(" ".join(each.text for each in context.files)), {}
    for criterion in context.spec.criteria:
        if not criterion.mentions:
            raise NoOpinion("unsupported", f"the heuristic needs `mentions`, and {criterion.id} has none")
        found = next((each for each in criterion.mentions if _plain(each) in answer), None)
        note = f'It mentions "{found}".' if found else "It has none of the phrases."
        findings[criterion.id] = Finding(met=found is not None, note=note)
    return opinion(context.spec, findings)
