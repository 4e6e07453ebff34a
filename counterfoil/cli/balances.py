"""An authorization's caps, charges and holds, as a table and as JSON."""

from typing import Any

from counterfoil.cli import output
from counterfoil.money import format_amount, format_money
from counterfoil.v1.ledger_pb2 import Account, Balance


def _amounts(account: Account) -> dict[str, str]:
    left = account.cap_micros - account.charged_micros - account.held_micros
    amounts = {"cap": account.cap_micros, "charged": account.charged_micros, "held": account.held_micros}
    return {name: format_amount(micros) for name, micros in (amounts | {"available": left}).items()}


def balance_json(balance: Balance) -> dict[str, Any]:
    consent = balance.authorization
    return {
        "authorization_id": consent.id,
        "subject": consent.subject,
        "currency": consent.currency,
        **_amounts(balance.total),
        "per_call": format_amount(consent.per_call_micros) if consent.HasField("per_call_micros") else None,
        "reviewed_codes": list(consent.reviewed_codes),
        "agents": [{"agent_id": account.agent_id, **_amounts(account)} for account in balance.agents],
    }


def show_balance(balance: Balance) -> None:
    consent = balance.authorization
    rows = [(account.agent_id, *_amounts(account).values()) for account in balance.agents]
    if consent.subject.startswith("run:"):
        # An evaluation's agents have no shares, so only the whole has a cap and something left.
        rows = [(agent, "-", charged, held, "-") for agent, _, charged, held, _ in rows]
        rows.append(("all together", *_amounts(balance.total).values()))
    elif len(rows) > 1 or any(_amounts(account) != _amounts(balance.total) for account in balance.agents):
        rows.append(("all together", *_amounts(balance.total).values()))
    title = f"{consent.subject.replace(':', ' ', 1)} ({consent.currency})"
    output.console().print(output.table([title, ">Cap", ">Charged", ">Held", ">Available"], rows))
    if consent.HasField("per_call_micros"):
        output.say(f"One request may cost at most {format_money(consent.per_call_micros, consent.currency)}.")
