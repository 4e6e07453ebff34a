"""Checks the ledger's books from outside. It knows the records' fields, and none of the ledger's code."""

from collections import Counter

from counterfoil.v1 import purchase_pb2

S = {name.removeprefix("SUBMISSION_STATE_"): value for name, value in purchase_pb2.SubmissionState.items()}
AGE = {S["SENDING"]: 0, S["UNKNOWN"]: 1, S["ACKED"]: 2, S["SUCCEEDED"]: 3, S["FAILED"]: 3, S["NOT_SENT"]: 3}


def _currency_of(record):
    return record.request.currency if isinstance(record, purchase_pb2.Submission) else record.currency


class Auditor:
    def __init__(self, slots):
        self.slots = slots
        # The caps as their owner set them, by decision: for one call, for one agent, in all.
        self.caps = {}
        self.history = []
        self.seen = {}

    def audit(self, entries, submissions, calls, balances, freezes):
        assert entries[: len(self.history)] == self.history, "the history was rewritten"
        self.history = entries
        self._admissions(submissions)
        self._progress(submissions)
        self._balances([*submissions, *calls], balances)
        self._items(submissions)
        self._freezes(submissions, freezes)

    def _admissions(self, submissions):
        request_of = {each.id: each.request.fingerprint for each in submissions}
        scope_of = {each.id: (each.scope, each.request.provider, each.request.kind) for each in submissions}
        strict = {each.id for each in submissions if each.permit_id}
        caps, used, states = {}, Counter(), {}
        for entry in self.history:
            whole, own = entry.authorization_id, (entry.authorization_id, entry.agent_id)
            used.update(dict.fromkeys((whole, own), entry.held_micros + entry.charged_micros))
            if entry.event == "authorized":
                caps[whole] = self.caps[entry.subject_id]
            if entry.held_micros > 0:
                sums = (entry.held_micros, used[own], used[whole])
                assert all(s <= cap for s, cap in zip(sums, caps[whole], strict=True)), "a cap was passed"
            if entry.event == "claimed":
                for lost in (each for each, state in states.items() if state == S["UNKNOWN"]):
                    assert request_of[lost] != request_of[entry.subject_id], "an unknown was replayed"
                    same_channel = scope_of[lost] == scope_of[entry.subject_id]
                    assert not (lost in strict and same_channel), "a frozen channel was used"
            if entry.state:
                self._step(states.get(entry.subject_id, S["SENDING"]), entry.state)
                states[entry.subject_id] = entry.state
        assert states == {each.id: each.state for each in submissions}, "a state is not in the history"

    def _step(self, before, after):
        assert before == after or AGE[before] < AGE[after], "a state moved back"
        assert (before, after) != (S["ACKED"], S["NOT_SENT"]), "an accepted request was called unsent"

    def _progress(self, submissions):
        now = {each.id: each for each in submissions}
        for before in self.seen.values():
            after = now[before.id]
            self._step(before.state, after.state)
            assert (after.request, after.client_request_id) == (before.request, before.client_request_id)
            assert before.task_id in ("", after.task_id), "a task was forgotten"
            assert before.charge_micros in (0, after.charge_micros), "a charge was confirmed twice"
        self.seen = now
        for each in submissions:
            unconfirmed = not each.HasField("charge_micros")
            assert each.held_micros == each.request.hold_micros * unconfirmed, "a hold went by itself"
            assert unconfirmed or AGE[each.state] >= 2, "a charge came before the outcome"

    def _balances(self, records, balances):
        for balance in balances:
            terms = balance.authorization
            for account in (balance.total, *balance.agents):
                lines, items = (
                    [
                        e
                        for e in each
                        if e.authorization_id == terms.id and account.agent_id in ("", e.agent_id)
                    ]
                    for each in (self.history, records)
                )
                stated = (account.held_micros, account.charged_micros)
                by_history = (sum(e.held_micros for e in lines), sum(e.charged_micros for e in lines))
                by_records = (sum(r.held_micros for r in items), sum(r.charge_micros for r in items))
                assert stated == by_history == by_records, "a balance differs from its history"
                assert all(_currency_of(record) == terms.currency for record in items)

    def _items(self, submissions):
        permitted = [each for each in submissions if each.permit_id and each.state != S["NOT_SENT"]]
        bought = Counter(each.permit_id for each in permitted if each.state != S["FAILED"])
        assert max(bought.values(), default=0) <= 1, "an item was bought twice"
        slots = Counter(
            (e.run_id, e.agent_id, e.pool)
            for e in permitted
            if e.outcome != purchase_pb2.OUTCOME_RATE_LIMITED
        )
        assert max(slots.values(), default=0) <= self.slots, "a quota was passed"

    def _freezes(self, submissions, freezes):
        doubted = {f.submission_id for f in freezes if f.cause == purchase_pb2.FREEZE_CAUSE_UNKNOWN_OUTCOME}
        assert doubted == {e.id for e in submissions if e.permit_id and e.state == S["UNKNOWN"]}, (
            "a stray freeze"
        )
