"""What a search for an UNKNOWN found, in words."""

from counterfoil.api.ledger.lookups import went_to_started_program
from counterfoil.api.ledger.reconcile import Finding, Result
from counterfoil.reports.safe_text import pluralize
from counterfoil.v1 import lookup_pb2 as pb

_FORGETFUL = (
    "Such a program may forget its tasks when it stops, as the practice provider does. "
    "The practice provider's bill is the file named by its --bill, in the project's folder."
)


def fields_of(candidate: pb.TaskCandidate, agreement: pb.Agreement.ValueType) -> list[pb.FieldMatch]:
    return [each for each in candidate.fields if each.agreement == agreement]


def _coverage(finding: Finding) -> list[str]:
    search, provider = finding.search, finding.submission.request.provider
    known = f", {search.tasks_known:,} already on the ledger" if search.tasks_known else ""
    tasks, pages = pluralize(search.tasks_listed, "task"), pluralize(search.pages, "page")
    sentences = [f"Read {pages} of {provider}'s task list: {tasks}{known}."] if search.pages else []
    if search.failure:
        part = "The rest of the list" if search.pages else f"{provider}'s task list"
        sentences.append(f"{part} could not be read: {search.failure}. Try again later.")
    if search.cut_short:
        sentences.append(f"The search was cut short: {search.cut_short}. The task may be further on.")
    return sentences


def _conclusion(finding: Finding) -> str:
    submission, search = finding.submission, finding.search
    alike = sum(not fields_of(each, pb.AGREEMENT_DIFFERENT) for each in search.candidates)
    match finding.result:
        case Result.FOUND:
            return f"Task {submission.task_id} bears this submission's own marker, which is proof."
        case Result.CANDIDATES if alike:
            fit = "1 task looks" if alike == 1 else f"{alike} tasks look"
            return f"{fit} like this request. A likeness is not proof, so you decide."
        case Result.CANDIDATES:
            return "None is quite like this request, which does not prove that it was not bought."
        case Result.NOTHING_LISTED:
            return "None of it fits. That proves nothing: a list can lag, or leave tasks out."
        case Result.NO_LIST:
            return f"{submission.request.provider} has no task list in which this request could be looked up."
        case Result.OUT_OF_REACH:
            return f"Nothing was asked of any provider. {finding.problem}"
        case Result.STILL_SENDING:
            return "Its sender is still waiting for the reply. Try again when that has ended."
        case Result.ALREADY_KNOWN:
            return f"Its outcome is not in doubt, so there is nothing to look up. {finding.problem}".strip()
        case Result.LISTING_FAILED:
            return "Nothing was learnt."


def explanation(finding: Finding) -> str:
    sentences = [*_coverage(finding), _conclusion(finding)]
    if went_to_started_program(finding.submission):
        if finding.result is Result.NOTHING_LISTED:
            sentences += ["It went to a program that this project starts.", _FORGETFUL]
        elif finding.result is Result.OUT_OF_REACH:
            sentences.append(_FORGETFUL)
    return " ".join(sentences)
