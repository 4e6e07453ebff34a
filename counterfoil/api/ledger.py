"""Consent, what was bought and refused, and a person's decisions about what is in doubt."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

from typing_extensions import TypedDict

from counterfoil import clock
from counterfoil.api import resolve
from counterfoil.api.audit import Audit, Auditor, book_proven, parse_rate
from counterfoil.api.connector import Connector
from counterfoil.api.lookups import Lookups, open_lookups
from counterfoil.api.provider_bills import ProviderBill
from counterfoil.api.reconcile import finding_row, reconcile
from counterfoil.api.resolve import EvidenceFile, UnfreezeResult, store_evidence
from counterfoil.api.saved_files import save_files
from counterfoil.api.selection import Selection, When, filter_of, period_of
from counterfoil.bills.files import Layout, read_bill
from counterfoil.errors import InputError
from counterfoil.money import AmountLike, parse_option
from counterfoil.project.load import Project
from counterfoil.project.variables import Variables
from counterfoil.reports.ledger_rows import (
    BalanceRow,
    FreezeRow,
    RefusalRow,
    Row,
    SubmissionRow,
    balance_row,
    freeze_row,
    history_row,
    is_model_call,
    model_call_row,
    refusal_row,
    submission_row,
)
from counterfoil.reports.spending_rows import GroupBy, SubtotalRow, spending_row, subtotal_row
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1.ledger_pb2 import (
    RESOLUTION_WRITTEN_OFF,
    Authorization,
    Decision,
    Entry,
    Filter,
    GetBalancesRequest,
    Grouping,
    ListDecisionsRequest,
    ListSpendingRequest,
    Page,
    ResolveRequest,
    SummarizeRequest,
)
from counterfoil.v1.names import value_of
from counterfoil.v1.outputs import is_error_page
from counterfoil.v1.purchase_pb2 import (
    SUBMISSION_STATE_ACKED,
    SUBMISSION_STATE_SUCCEEDED,
    SUBMISSION_STATE_UNKNOWN,
    ModelCall,
    Output,
    Refusal,
    Submission,
)
from counterfoil.v1.reuse import is_reused
from counterfoil.worker.listener import log

RecordKind = Literal["submissions", "history", "model-calls", "spending", "refusals"]

WAIT_SECONDS = 1800
FETCH_SECONDS = 600
_MAX_TOKENS = 10**12


def columns_of(kind: RecordKind) -> list[str]:
    blank: dict[str, Mapping[str, Any]] = {
        "submissions": submission_row(Submission()),
        "refusals": refusal_row(Refusal()),
        "model-calls": model_call_row(ModelCall()),
        "spending": spending_row(Submission()) | spending_row(ModelCall()),
        "history": history_row(Entry(), Decision()),
    }
    return list(blank[kind])


class SpendingPage(TypedDict):
    rows: list[Row]
    next_token: str | None


class Ledger:
    """Wherever a submission's id is asked for, the start of one will do."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def authorize(
        self,
        suite: str | os.PathLike[str],
        *,
        total: AmountLike,
        per_agent: AmountLike | None = None,
        per_call: AmountLike | None = None,
        agents: Sequence[str] = (),
        reviewed_codes: Sequence[str] = (),
        reason: str = "",
        by: str | None = None,
    ) -> BalanceRow:
        """Allows a suite's agents to spend. Given again, it sets new caps on all that they have spent."""
        project = Project.nearest(os.fspath(suite))
        consent = Authorization(
            subject=f"suite:{project.suite(os.fspath(suite)).registry.suite_id}",
            participants=project.agent_ids(list(agents)),
            currency=project.config.currency,
            total_micros=parse_option("--total", total) or 0,
            per_agent_micros=parse_option("--per-agent", per_agent),
            per_call_micros=parse_option("--per-call", per_call),
            reviewed_codes=reviewed_codes,
        )
        with self._connector.connect("ledger") as connection:
            return balance_row(
                ledger.authorize(
                    connection.in_project(project.name), consent, ledger.new_decision(by, reason)
                )
            )

    def submissions(self, **selection: Unpack[Selection]) -> list[SubmissionRow]:
        """Purchases, oldest first."""
        rows = list(self.stream("submissions", **selection))
        if not rows and (run := filter_of(selection).run_id):
            self._connector.listener.on_warning(f"No run or job called {run!r} has made such a purchase.")
        return rows

    def refusals(self, **selection: Unpack[Selection]) -> list[RefusalRow]:
        return list(self.stream("refusals", **selection))

    def model_calls(self, **selection: Unpack[Selection]) -> list[Row]:
        return list(self.stream("model-calls", **selection))

    def spending(self, **selection: Unpack[Selection]) -> list[Row]:
        """Purchases and model calls together, oldest first. A row's `type` says which it is."""
        return list(self.stream("spending", **selection))

    def spending_page(
        self, *, size: int = 50, token: str = "", newest_first: bool = True, **selection: Unpack[Selection]
    ) -> SpendingPage:
        """One page of the same. `token` is the `next_token` of the page before."""
        page = Page(size=size, token=token, newest_first=newest_first)
        with self._connector.connect("ledger") as connection:
            found = connection.ledger.ListSpending(
                ListSpendingRequest(filter=filter_of(selection), page=page)
            )
        rows = [spending_row(ledger.record_in(each)) for each in found.records]
        return {"rows": rows, "next_token": found.next_token or None}

    def summary(
        self, by: GroupBy | Sequence[GroupBy] = "day", **selection: Unpack[Selection]
    ) -> list[SubtotalRow]:
        """What purchases and model calls come to, for each group and currency. `by=()` gives the totals."""
        groupings = [by] if isinstance(by, str) else list(by)
        if unknown := [each for each in groupings if each not in get_args(GroupBy)]:
            raise InputError(f"--by: {unknown[0]!r} is none of {', '.join(get_args(GroupBy))}.")
        request = SummarizeRequest(
            filter=filter_of(selection),
            by=[value_of(Grouping, each) for each in groupings],
            time_zone=selection.get("timezone", ""),
        )
        with self._connector.connect("ledger") as connection:
            return [subtotal_row(each, groupings) for each in connection.ledger.Summarize(request).subtotals]

    def history(self, **selection: Unpack[Selection]) -> list[Row]:
        """Every hold, charge, freeze and decision. Its amounts add up to the balances."""
        return list(self.stream("history", **selection))

    def stream(self, kind: RecordKind, **selection: Unpack[Selection]) -> Iterator[Any]:
        """The same rows, fetched a page at a time, for a ledger that is too large to hold."""
        wanted, period = filter_of(selection), period_of(selection)
        if kind in ("refusals", "history"):
            # The ledger has no index of their times.
            wanted.ClearField("since")
            wanted.ClearField("until")
        with self._connector.connect("ledger") as connection:
            match kind:
                case "submissions":
                    yield from map(submission_row, ledger.submissions(connection, wanted))
                case "model-calls":
                    yield from map(model_call_row, ledger.model_calls(connection, wanted))
                case "spending":
                    yield from map(spending_row, ledger.spending(connection, wanted))
                case "refusals":
                    for refusal in ledger.refusals(connection, wanted):
                        if clock.moment_of(refusal.created_at) in period:
                            yield refusal_row(refusal)
                case "history" if not wanted.ListFields():
                    entries = (
                        each for each in ledger.entries(connection) if clock.moment_of(each.at) in period
                    )
                    yield from _history(connection, entries)
                case _:
                    raise InputError(
                        "Ask for submissions, model-calls, spending, refusals, or the history of a period."
                    )

    def balances(self) -> list[BalanceRow]:
        with self._connector.connect("ledger") as connection:
            return [
                balance_row(each) for each in connection.ledger.GetBalances(GetBalancesRequest()).balances
            ]

    def freezes(self) -> list[FreezeRow]:
        """Those that are open."""
        with self._connector.connect("ledger") as connection:
            return [freeze_row(each) for each in ledger.open_freezes(connection)]

    def show(self, submission_id: str, *, save: str | os.PathLike[str] | None = None) -> Row:
        """One submission, by our id or its provider's. Its outputs and evidence go to `save`."""
        with self._connector.connect("submitter" if save else "ledger") as connection:
            billed = (
                list(ledger.submissions(connection, Filter(task_id=submission_id))) if submission_id else []
            )
            # A record that reused it has the same task.
            paid = [each.id for each in billed if not is_reused(each)]
            found = resolve.get_submission(connection, paid[0] if len(paid) == 1 else submission_id)
            submission, history = found.submission, list(_history(connection, found.history))
            evidence = [entry["evidence"] for entry in history if entry["evidence"]]
            return {
                **submission_row(submission),
                "permit_id": submission.permit_id or None,
                "trace_id": submission.traceparent.split("-")[1] if submission.traceparent else None,
                "history": history,
                "freezes": [freeze_row(each) for each in found.freezes],
                "saved": save_files(connection, submission, evidence, Path(save)) if save else None,
            }

    def reconcile(
        self,
        submission_id: str = "",
        *,
        wait: float = WAIT_SECONDS,
        by: str | None = None,
        on_finding: Callable[[Row], None] | None = None,
    ) -> list[Row]:
        """Looks for an UNKNOWN, or for each, in its provider's task list. It buys nothing.

        A task that is found is watched for up to `wait` seconds. `on_finding` hears of it before that.
        """
        with self._lookups() as lookups:
            connection, findings = lookups.connection, []
            if submission_id:
                wanted = [resolve.get_submission(connection, submission_id).submission]
            else:
                wanted = resolve.in_doubt(connection)
            for finding in reconcile(lookups, wanted, by):
                findings.append(finding)
                if on_finding:
                    on_finding(finding_row(finding) | _change(connection, finding.before, finding.submission))
            rows = []
            for finding in findings:
                if is_watched := finding.is_watched:
                    finding.submission = self._wait_until_settled(connection, finding.submission, wait)
                change = _change(connection, finding.before, finding.submission)
                rows.append(finding_row(finding) | change | {"watched": is_watched})
            return rows

    def resolve(
        self,
        record_id: str,
        *,
        task: str | None = None,
        charged: AmountLike | None = None,
        not_bought: bool = False,
        tokens: tuple[int, int] | None = None,
        evidence: EvidenceFile | None = None,
        confirm: bool | Callable[[str], bool] = False,
        reason: str = "",
        by: str | None = None,
        wait: float = WAIT_SECONDS,
    ) -> Row:
        """Ends an UNKNOWN, or confirms the charge of a submission or a model call, on evidence.

        Give one of `task`, `charged` and `not_bought`. An amount far above the hold, or in place of the
        provider's own, needs `confirm`: True, or a function that answers the question.
        """
        request = _resolution(record_id, task, charged, not_bought, tokens)
        if task is None and evidence is None:
            raise InputError(
                "Add --evidence FILE: the provider's record that this rests on, such as its bill or a "
                "screenshot of its usage page. It is kept with the decision."
            )
        with self._lookups() as lookups:
            connection = lookups.connection
            digest, name = store_evidence(connection, evidence) if evidence else ("", "")
            request.decision.CopyFrom(ledger.new_decision(by, reason, digest, name))
            if is_model_call(record_id):
                request.model_call_id = record_id
                _confirm(request, resolve.get_model_call(connection, record_id), confirm)
                return model_call_row(connection.ledger.Resolve(request).model_call) | _decided(
                    request.decision
                )
            before, unchecked = resolve.get_submission(connection, record_id).submission, ""
            _confirm(request, before, confirm)
            if task is not None:
                request.decision.evidence_digest, unchecked = resolve.check_task(
                    lookups, before, task, digest
                )
            elif not_bought:
                resolve.await_sender(connection, before)
            request.submission_id = before.id
            after = connection.ledger.Resolve(request).submission
            if unchecked:
                self._connector.listener.on_warning(f"Resolved on your evidence alone. {unchecked}")
            else:
                after = self._wait_until_settled(connection, after, wait)
            return _change(connection, before, after) | _decided(request.decision)

    def audit(
        self,
        bill: EvidenceFile | None = None,
        *,
        provider: str,
        id_column: str = "",
        amount_column: str = "",
        date_column: str = "",
        date_format: str = "",
        by_day: bool = False,
        rate: AmountLike | None = None,
        since: When = None,
        until: When = None,
        timezone: str = "",
    ) -> Audit:
        """Holds a bill against the ledger, and changes nothing. With no file, the provider is asked."""
        period = period_of(Selection(since=since, until=until, timezone=timezone))
        zone, factor = clock.zone_named(timezone) if timezone else None, parse_rate(rate)
        layout = Layout(id_column, amount_column, date_column, date_format, by_day)
        if not provider:
            raise InputError("Say whose bill it is, with --provider.")
        if bill is None:
            if layout != Layout():
                raise InputError("The options about columns and days are for a bill's file.")
            source = ProviderBill.of(provider, Variables.read(self._connector.env_file))
            with self._connector.connect("submitter") as connection:
                return Auditor(connection.in_project(None), provider, period, zone, factor).of_api(
                    source, self._connector.listener
                )
        name, content = resolve.read_evidence(bill)
        lines = read_bill(name, content, layout, provider)
        with self._connector.connect("ledger") as connection:
            return Auditor(connection.in_project(None), provider, period, zone, factor).of_file(
                lines, content
            )

    def settle(self, audit: Audit, *, reason: str = "", by: str | None = None) -> Audit:
        """Books the holds and UNKNOWNs that an audit proves, as one decision with its bill as evidence."""
        if not audit.proven:
            return audit
        with self._connector.connect("submitter") as connection:
            return book_proven(connection.in_project(None), audit, by, reason)

    def write_off(self, submission_id: str, *, reason: str = "", by: str | None = None) -> Row:
        """Lets the request of an UNKNOWN be bought again. It stays UNKNOWN, and its hold still counts."""
        with self._connector.connect("ledger") as connection:
            before = resolve.get_submission(connection, submission_id).submission
            request = ResolveRequest(
                decision=ledger.new_decision(by, reason),
                submission_id=before.id,
                resolution=RESOLUTION_WRITTEN_OFF,
            )
            after = connection.ledger.Resolve(request).submission
            return _change(connection, before, after) | _decided(request.decision)

    def unfreeze(
        self, subject: str = "", *, agent: str = "", reason: str = "", by: str | None = None
    ) -> UnfreezeResult:
        """`subject` is a submission, a freeze, a channel such as fal/video, or empty for all."""
        with self._connector.connect("ledger") as connection:
            return resolve.unfreeze(connection, subject, agent, ledger.new_decision(by, reason))

    def fetch(self, submission_id: str, *, wait: float = FETCH_SECONDS) -> Row:
        """Tries again for a task or an output that is not stored. `failure` says why one still is not."""
        with self._lookups() as lookups:
            submission, failure = resolve.get_submission(lookups.connection, submission_id).submission, ""
            if submission.state == SUBMISSION_STATE_UNKNOWN:
                env_file, flags = self._connector.env_file, self._connector.target.flags
                keys = f" --env-file {shlex.quote(str(env_file))}" if env_file else ""
                raise InputError(
                    f"{submission.id} is UNKNOWN, so it has no task or link to fetch.\n"
                    f"Look it up with: counterfoil ledger reconcile {submission.id}{keys}{flags}"
                )
            has_links = any(each.url and not _is_stored(submission, each) for each in submission.outputs)
            if submission.state == SUBMISSION_STATE_ACKED or has_links:
                self._connector.listener.on_wait(f"Trying for up to {wait:,} s. --wait sets that.")
                response = lookups.fetch_outputs(submission, wait)
                submission = response.submission
                failure = response.failure or ("it is still under way" if response.under_way else "")
        stored = sum(_is_stored(submission, each) for each in submission.outputs)
        if submission.state == SUBMISSION_STATE_SUCCEEDED and 0 < stored == len(submission.outputs):
            failure = ""
        elif not failure:
            lost = (each.lost for each in submission.outputs if each.lost)
            failure = next(lost, submission.detail or "it has no output")
        return {**submission_row(submission), "failure": failure or None, "stored": stored}

    @contextmanager
    def _lookups(self) -> Iterator[Lookups]:
        """Inside a client's `with` block the keys stay registered, so a task that was found is watched on."""
        connector, held = self._connector, self._connector.held
        variables = Variables.read(connector.env_file)
        with connector.connect("submitter") as connection:
            if held is None:
                with open_lookups(connection, variables, connector.listener.on_warning) as lookups:
                    yield lookups
                return
            with held.lookups_lock:
                project = connection.tenant.project
                if project not in held.lookups:
                    held.lookups[project] = held.stack.enter_context(
                        open_lookups(connection, variables, log.warning)
                    )
                held.lookups[project].variables = variables
                yield held.lookups[project]

    def _wait_until_settled(
        self, connection: Connection, submission: Submission, seconds: float
    ) -> Submission:
        if submission.settled:
            return submission
        self._connector.listener.on_wait(f"Watching task {submission.task_id} to its end...")
        return resolve.wait_for(connection, submission, seconds, settled=True)


def _history(connection: Connection, entries: Iterable[Entry]) -> Iterator[Row]:
    """Each entry with the decision that it records, if any."""
    decisions = {"": Decision()}
    for entry in entries:
        if entry.decision_id not in decisions:
            listed = connection.ledger.ListDecisions(ListDecisionsRequest()).decisions
            decisions |= {each.id: each for each in listed}
            # One that spans projects is not shown to a single one.
            decisions.setdefault(entry.decision_id, Decision())
        yield history_row(entry, decisions[entry.decision_id])


def _resolution(
    record_id: str,
    task: str | None,
    charged: AmountLike | None,
    not_bought: bool,
    tokens: tuple[int, int] | None,
) -> ResolveRequest:
    request = resolve.resolve_request(task, charged, not_bought)
    if task is not None and is_model_call(record_id):
        raise InputError(f"{record_id} is a model call, so it has no task. Give --charged or --not-bought.")
    if tokens:
        if charged is None or not is_model_call(record_id) or min(tokens) < 0 or max(tokens) > _MAX_TOKENS:
            raise InputError("--tokens takes two counts, and goes with --charged for a model call.")
        request.usage.input_tokens, request.usage.output_tokens = tokens
    return request


def _confirm(
    request: ResolveRequest, record: Submission | ModelCall, confirm: bool | Callable[[str], bool]
) -> None:
    question = resolve.confirmation_question(request, record)
    if question and not (confirm(question) if callable(confirm) else confirm):
        raise InputError(f"{question} Nothing was changed, since that was not confirmed.")


def _decided(decision: Decision) -> Row:
    return {
        "decision_id": decision.id,
        "decided_by": decision.decided_by,
        "evidence": decision.evidence_digest,
    }


def _change(connection: Connection, before: Submission, after: Submission) -> Row:
    """The submission as it is now, what it was, and whatever still freezes its channel."""
    was, freezes = submission_row(before), resolve.freezes_on_channel(connection, after)
    return {
        **submission_row(after),
        "before": {"state": was["state"], "held": was["held"], "charge": was["charge"]},
        "frozen": bool(freezes),
        "freezes": [freeze_row(each) for each in freezes],
    }


def _is_stored(submission: Submission, output: Output) -> bool:
    return bool(output.digest) and not is_error_page(submission, output)
