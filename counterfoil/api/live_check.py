"""Proves a provider's profile against the real provider."""

from collections.abc import Callable
from dataclasses import asdict, replace

from counterfoil.api.connector import Connector
from counterfoil.errors import InputError
from counterfoil.guard.job import JobOptions, start
from counterfoil.guard.live_check import check_live
from counterfoil.guard.providers import select_providers
from counterfoil.identity import random_id
from counterfoil.money import AmountLike, format_money, parse_option
from counterfoil.project.binding import bind_providers
from counterfoil.project.variables import Variables
from counterfoil.reports.ledger_rows import Row, balance_row
from counterfoil.v1.ledger_pb2 import GuardPolicy


def check_provider(
    connector: Connector,
    provider: str,
    *,
    budget: AmountLike | None,
    model: str | None = None,
    confirm: Callable[[str], bool] | None = None,
) -> Row:
    """Spends real money, at most `budget`. `confirm` is asked first, and `model` replaces the profile's."""
    micros = parse_option("--budget", budget)
    if micros is None:
        raise InputError("This buys something. Say how much it may spend, as in: --budget 0.25")
    guarded = select_providers(Variables.read(connector.env_file).merged, [])
    if provider not in guarded.providers.entries:
        why = (
            f"{guarded.skipped[provider]} is not set"
            if provider in guarded.skipped
            else "its key is not set, or the project lacks it"
        )
        raise InputError(
            f"{provider!r} cannot be checked: {why}. There are: {', '.join(guarded.providers.entries)}."
        )
    setup = guarded.providers.setup
    profile = setup.providers[provider].profile
    if not (requests := profile.live_check):
        raise InputError(f"The profile of {provider} has no `live_check`. Add its cheapest request there.")
    if model:
        requests = [requests[0].model_copy(update={"model": model})]
    models = " and ".join(each.model for each in requests)
    question = f"Buy from {provider}, with {models}, for at most {format_money(micros, setup.currency)}?"
    if confirm and not confirm(question):
        raise InputError("Nothing was bought.")
    # No other provider's command is started, and no other key leaves this process.
    only = replace(guarded.providers, entries={provider: guarded.providers.entries[provider]})
    options = JobOptions(random_id("live-check"), micros, None, GuardPolicy())
    with (
        connector.connect("ledger", "submitter") as connection,
        bind_providers(connection, only, guarded.keys, connector.listener.on_warning) as binding,
    ):
        job = start(connection, binding, guarded, options)
        try:
            found = [each for request in requests for each in check_live(job, profile, request)]
        finally:
            job.end()
        balance = balance_row(job.statement().balance)
    return {
        "ok": all(each.holds is not False for each in found),
        "job": options.name,
        "assumptions": [asdict(each) for each in found],
        "currency": balance["currency"],
        "charged": balance["charged"],
        "held": balance["held"],
    }
