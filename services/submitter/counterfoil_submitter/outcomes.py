"""What a provider's reply means. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto

from counterfoil.providers.billable_units import are_more_than_held, used_in
from counterfoil.providers.lookup import is_task_id
from counterfoil.providers.patterns import matches
from counterfoil.providers.profile import Errors
from counterfoil.providers.routes import Result, Task
from counterfoil.providers.selectors import Message, number_in, read_first, select, spell_number
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.ledger_pb2 import Receipt
from counterfoil_submitter.json_bodies import LongText, decode_base64, pieces_of, read_data_uri
from counterfoil_submitter.refusals import plain
from counterfoil_submitter.terms import Terms


class Progress(Enum):
    # The reply has no status in it, or has not found the task, so the poll failed.
    UNREADABLE = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Found:
    """An output that a reply names or holds."""

    url: str = ""
    content: Iterator[bytes] | None = None
    media_type: str = ""
    # The string of the reply that holds it.
    text: str | LongText = ""


def outputs_in(result: Result, message: Message) -> list[Found]:
    found, seen = [], set()
    for value in (value for selector in result.urls for value in select(selector, message)):
        if isinstance(value, str) and re.fullmatch(r"https?://\S.*", value):
            if value not in seen:
                seen.add(value)
                found.append(Found(url=plain(value, len(value))))
        elif isinstance(value, str | LongText) and (inline := read_data_uri(value)):
            found.append(Found(content=inline[1], media_type=inline[0], text=value))
    for value in (value for selector in result.base64 for value in select(selector, message)):
        if isinstance(value, str | LongText):
            found.append(Found(content=decode_base64(pieces_of(value)), text=value))
    return found


def complaint_in(errors: Errors, message: Message) -> Receipt:
    """The provider's own code and words. An error in a shape that the profile does not know is quoted."""
    code, words = read_first(errors.code, message), read_first(errors.message, message)
    words = words or " ".join(str(message.get("error_text", "")).split())
    return Receipt(error_code=plain(code, 200), detail=plain(words))


def unknown(why: str) -> Receipt:
    return Receipt(outcome=pb.OUTCOME_UNKNOWN, detail=plain(why))


def _rejection(terms: Terms, status: int, message: Message) -> Receipt:
    errors = terms.profile.errors
    receipt = complaint_in(errors, message)
    receipt.MergeFrom(charge_for_failure(terms, message))
    receipt.detail = f"HTTP {status}: {receipt.detail}" if receipt.detail else f"HTTP {status}"
    if status in errors.account_statuses or matches(receipt.error_code, errors.account_codes):
        receipt.outcome = pb.OUTCOME_ACCOUNT_REJECTED
    elif status in errors.free_statuses:
        receipt.outcome = pb.OUTCOME_RATE_LIMITED
        receipt.charge_micros, receipt.charge_basis = 0, pb.CHARGE_BASIS_FREE_REFUSAL
    else:
        receipt.outcome = pb.OUTCOME_REJECTED
    return receipt


def first_outcome(terms: Terms, status: int, message: Message) -> Receipt:
    """The reply to the purchase itself. `body` is missing from the message if it could not be read."""
    errors, task = terms.profile.errors, terms.route.task
    complaint = complaint_in(errors, message)
    if 400 <= status < 500:
        return _rejection(terms, status, message)
    if not 200 <= status < 300:
        return unknown(f"the provider answered HTTP {status} {complaint.detail}".strip())
    if "body" not in message:
        return unknown(f"the provider's reply (HTTP {status}) cannot be read")
    task_id = read_first(task.id, message) if task else ""
    if is_task_id(task_id):
        return Receipt(outcome=pb.OUTCOME_ACCEPTED, task_id=task_id)
    if (complaint.error_code or complaint.detail) and not (task_id or message.get("outputs")):
        return _rejection(terms, status, message)
    if task:
        return unknown(f"the provider's reply (HTTP {status}) has no task id")
    if status == 202:
        return unknown("the provider answered HTTP 202, with no task that the profile can follow")
    return Receipt(outcome=pb.OUTCOME_COMPLETED)


def progress_in(task: Task, message: Message) -> Progress:
    status = read_first(task.status, message)
    if status in task.succeeded:
        failed = any(value for selector in task.failed_if for value in select(selector, message))
        return Progress.FAILED if failed else Progress.SUCCEEDED
    if status in task.failed:
        return Progress.FAILED
    return Progress.RUNNING if status and status not in task.missing else Progress.UNREADABLE


def _reported(terms: Terms, message: Message) -> dict[str, Decimal]:
    return {
        str(measure): number
        for measure, sources in terms.route.result.usage.items()
        if (number := number_in(read_first(sources, message, terms.price.kind))) is not None
    }


def _charge(micros: int | None, basis: pb.ChargeBasis.ValueType = pb.CHARGE_BASIS_REPORTED_UNITS) -> Receipt:
    return Receipt() if micros is None else Receipt(charge_micros=micros, charge_basis=basis)


def charge_in(terms: Terms, message: Message) -> Receipt:
    """With no charge set, unless the reply says all that the price needs, in units that the price knows."""
    price, reported = terms.price, _reported(terms, message)
    if "amount" in reported:
        return _charge(price.in_micros(reported["amount"]), pb.CHARGE_BASIS_REPORTED_AMOUNT)
    if (units := reported.get("units")) is None:
        # A count of outputs says nothing of smaller units.
        by_unit = price.names_unit and price.unit != "output" and "units" in terms.route.result.usage
        by_size = price.unit == "megapixel" or "megapixels" in terms.params
        return _charge(None if by_unit or by_size else price.cost(reported))
    if not units:
        return _charge(0)
    outputs = int(str(message.get("outputs") or 0))
    if (used := used_in(price, terms.params, units, outputs)) is not None:
        return _charge(price.cost(reported | used))
    return Receipt(
        unpriced_units=spell_number(units), units_pass_price=are_more_than_held(price, terms.params, units)
    )


def charge_for_failure(terms: Terms, message: Message) -> Receipt:
    """Only what the provider says of this failure, or of all like it, confirms its charge."""
    if _reported(terms, message).keys() & {"amount", "units"}:
        return charge_in(terms, message)
    is_free = read_first(terms.profile.errors.free_if, message)
    return _charge(0 if is_free else None, pb.CHARGE_BASIS_FREE_REFUSAL)
