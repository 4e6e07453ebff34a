"""An operator's decisions about the ledger. Each is recorded under the name on their token."""

import io
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response, UploadFile

from counterfoil.api.ledger import reconcile as reconciling
from counterfoil.api.ledger.finding_words import explanation
from counterfoil.api.ledger.resolve import check_task, freezes_on_channel, instruction, question_before, story
from counterfoil.errors import Conflict, InputError
from counterfoil.project.agent_secrets import real_keys
from counterfoil.project.key_leaks import refuse_keys
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1.ledger_pb2 import UnfreezeRequest
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import SubmissionState
from counterfoil_console.access import OperatorPosting
from counterfoil_console.rendering import go_to
from counterfoil_console.state import TheConsole

router = APIRouter()

Field = Annotated[str, Form(max_length=2000)]


@router.post("/ledger/submissions/{submission_id}/reconcile")
def reconcile(
    request: Request, console: TheConsole, visitor: OperatorPosting, submission_id: str
) -> Response:
    submission = story(console.connection, submission_id).submission
    with console.looking_up:
        (finding,) = reconciling.reconcile(console.lookups, [submission], visitor.name)
    visitor.session.finding = finding
    if not finding.in_doubt:
        visitor.tell(explanation(finding))
    return go_to(request, f"/ledger/submissions/{submission.id}")


def _stored(connection: Connection, evidence: UploadFile | None) -> str:
    if evidence is None or not evidence.filename:
        return ""
    if not (content := evidence.file.read()):
        raise InputError(
            f"{evidence.filename} is empty. Evidence is the provider's record: a bill, a task, a reply."
        )
    refuse_keys(io.BytesIO(content), evidence.filename, real_keys())
    return connection.artifacts.put(content)


@router.post("/ledger/submissions/{submission_id}/resolve")
def resolve(
    request: Request,
    console: TheConsole,
    visitor: OperatorPosting,
    submission_id: str,
    ending: Annotated[Literal["found", "charged", "not_bought"], Form()],
    task: Field = "",
    amount: Field = "",
    reason: Field = "",
    sure: Annotated[bool, Form()] = False,
    again: Field = "",
    evidence: UploadFile | None = None,
) -> Response:
    connection, found = console.connection, ending == "found"
    if not sure:
        raise InputError("Confirm that you mean it: a decision cannot be undone.")
    wanted = instruction(
        task.strip() if found else None, amount if ending == "charged" else None, ending == "not_bought"
    )
    before, digest = story(connection, submission_id).submission, _stored(connection, evidence)
    if not (found or digest):
        raise InputError("Attach the provider's record that this rests on, such as its bill.")
    is_repeated = bool(again.strip()) and again.strip() == amount.strip()
    if (question := question_before(wanted, before)) and not is_repeated:
        raise InputError(f"{question} If so, type it a second time. Nothing was changed.")
    wanted.decision.CopyFrom(ledger.new_decision(visitor.name, reason.strip(), digest))
    wanted.decision.evidence_name = (evidence.filename or "")[-200:] if evidence and digest else ""
    unchecked, wanted.submission_id = "", before.id
    if found:
        with console.looking_up:
            wanted.decision.evidence_digest, unchecked = check_task(
                console.lookups, before, wanted.task_id, digest
            )
    after = connection.ledger.Resolve(wanted).submission
    channel = f"{after.request.provider}/{after.request.kind}"
    frozen = "is still frozen, for another cause" if freezes_on_channel(connection, after) else "is open"
    visitor.tell(f"Recorded. It is now {name_of(SubmissionState, after.state)}, and {channel} {frozen}.")
    if unchecked:
        visitor.tell(f"It rests on your evidence alone. {unchecked}", "invalid")
    return go_to(request, f"/ledger/submissions/{after.id}")


@router.post("/ledger/freezes/{freeze_id}/lift")
def unfreeze(
    request: Request, console: TheConsole, visitor: OperatorPosting, freeze_id: str, reason: Field = ""
) -> Response:
    if not reason.strip():
        raise InputError("Say what you reviewed. It is kept in the history.")
    decision = ledger.new_decision(visitor.name, reason.strip())
    done = console.connection.ledger.Unfreeze(UnfreezeRequest(decision=decision, freeze_ids=[freeze_id]))
    if done.still_open:
        raise Conflict("An UNKNOWN causes this freeze, and only evidence about it ends that.")
    visitor.tell("That cause of the freeze is closed.")
    return go_to(request, "/ledger")
