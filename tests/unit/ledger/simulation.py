"""Random callers of the ledger's rules and real tables, over a network that repeats and reorders."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import counterfoil_ledger
from counterfoil.errors import Conflict
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_ledger import decisions, liveness, operations, permits, sessions
from counterfoil_ledger.rules.session_state import LivenessClock
from counterfoil_ledger.store import (
    account_store,
    cohort_store,
    freeze_store,
    model_call_store,
    submission_store,
)
from tests.support.ledger_auditor import Auditor

MIGRATIONS = Path(counterfoil_ledger.__file__).with_name("migrations")
SLOTS = 2
AGENTS = ("ann", "bob")

callers = st.sampled_from([*AGENTS, "guard"])
amounts = st.sampled_from([40, 10, 70, 130])
charges = st.sampled_from([10, None, 0, 40, 90])
outcomes = st.sampled_from(purchase_pb2.Outcome.values()[1:])
# Counts back from the latest, so that small numbers name what is most likely still under way.
recent = st.integers(1, 6)
on_time = st.sampled_from([True, True, True, False])


def pick(items, back):
    return items[-1 - (back - 1) % len(items)]


class Simulation(RuleBasedStateMachine):
    def __init__(self, connection):
        super().__init__()
        self.connection = connection
        # Each run starts from empty tables, and is rolled back.
        self.run = connection.begin_nested()
        self.auditor = Auditor(SLOTS)
        self.numbers = count()
        self.now, self.sender = 1000.0, "first"
        self.sessions, self.authorizations = {}, {}
        self.posted, self.sent, self.calls, self.granted = [], [], [], {}
        cohort_store.ensure_first(connection)
        for caller in (*AGENTS, "guard"):
            self.authorize(caller, 300, None, None)
            self.open_session(caller, "run")

    def teardown(self):
        self.run.rollback()

    def name(self, prefix):
        return f"{prefix}-{next(self.numbers)}"

    def decision(self):
        return ledger_pb2.Decision(id=self.name("decision"), decided_by="owner", evidence_digest="bill")

    @property
    def liveness_clock(self):
        return LivenessClock(self.now, 10, 0)

    def post(self, now, call):
        """A call that is not made now may be made later, and any call may be made again."""
        self.posted.append(call)
        if now:
            self.make(call)

    def make(self, call):
        with suppress(Conflict), self.connection.begin_nested():
            call()

    def operate(self, now, **fields):
        operation = ledger_pb2.Operation(**fields)

        def call():
            result = operations.perform(self.connection, operation, self.liveness_clock)
            if result.HasField("granted"):
                assert result.granted.state == purchase_pb2.SUBMISSION_STATE_SENDING
                assert self.granted.setdefault(operation.claim.nonce, result.granted.id) == result.granted.id
                self.sent.append(result.granted.id)
            if result.HasField("model_call"):
                self.calls.append(result.model_call.id)

        self.post(now, call)

    @rule(
        caller=callers,
        total=st.sampled_from([600, 100, 300]),
        each=st.none() | amounts,
        call=st.none() | amounts,
    )
    def authorize(self, caller, total, each, call):
        subject, named = ("job:job", ["guard"]) if caller == "guard" else ("suite:ads", AGENTS)
        caps = {"total_micros": total, "per_agent_micros": each and each * 3, "per_call_micros": call}
        terms = ledger_pb2.Authorization(subject=subject, participants=named, currency="USD", **caps)
        request = ledger_pb2.AuthorizeRequest(decision=self.decision(), authorization=terms)
        self.auditor.caps[request.decision.id] = (
            call or total,
            each * 3 if each else total // len(named),
            total,
        )
        self.authorizations[caller] = decisions.authorize(self.connection, request).authorization.id
        self.post(False, lambda: decisions.authorize(self.connection, request))

    @rule(caller=callers, run=st.sampled_from(["run", "rerun"]))
    def open_session(self, caller, run):
        if caller in self.sessions:
            sessions.close_session(self.connection, self.sessions[caller].id, self.liveness_clock)
        session = self.sessions[caller] = ledger_pb2.Session(
            id=self.name("session"),
            kind=ledger_pb2.SESSION_KIND_GUARD if caller == "guard" else ledger_pb2.SESSION_KIND_AGENT,
            binding_id="binding",
            authorization_id=self.authorizations[caller],
            run_id=run,
            agent_id=caller,
            quotas=[ledger_pb2.Quota(kind="video", normal=SLOTS, reserve=SLOTS)],
            guard=ledger_pb2.GuardPolicy(resumable=caller == "guard" and run == "rerun"),
            ack_drain_seconds=5,
        )
        sessions.open_session(self.connection, session, self.liveness_clock)

    @rule(
        caller=callers,
        item=st.sampled_from("abc"),
        prompt=st.integers(0, 3),
        hold=amounts,
        marked=st.booleans(),
        now=on_time,
    )
    def claim(self, caller, item, prompt, hold, marked, now):
        session, channel = self.sessions[caller], {"provider": "shop", "kind": "video"}
        if caller != "guard":
            permit_id = f"{session.run_id}/{caller}/{item}"
            permit = ledger_pb2.Permit(
                id=permit_id, session_id=session.id, case_id="U01", item_id=item, **channel
            )
            self.post(True, lambda: permits.grant(self.connection, permit))
        request = {"fingerprint": str(prompt), "hold_micros": hold, "currency": "USD", **channel}
        claim = {"nonce": self.name("nonce"), "sender_id": self.sender, "session_id": session.id}
        self.operate(now, claim=claim | {"request": request, "marked_retry": marked})

    @rule(caller=callers, item=st.sampled_from("abc"), hold=amounts, outcome=outcomes, charge=charges)
    def buy(self, caller, item, hold, outcome, charge):
        self.claim(caller, item, self.name("prompt"), hold, marked=False, now=True)
        if self.sent:
            self.receipt(1, outcome, charge, from_sender=True, now=True)

    @precondition(lambda self: self.sent)
    @rule(back=recent, caller=callers, item=st.sampled_from("abc"), marked=st.booleans())
    def ask_for_the_same(self, back, caller, item, marked):
        earlier = submission_store.get(self.connection, pick(self.sent, back)).request
        self.claim(caller, item, earlier.fingerprint, earlier.hold_micros, marked, now=True)

    @precondition(lambda self: self.sent)
    @rule(back=recent, outcome=outcomes, charge=charges, from_sender=st.booleans(), now=on_time)
    def receipt(self, back, outcome, charge, from_sender, now):
        task = "task" if outcome == purchase_pb2.OUTCOME_ACCEPTED else ""
        receipt = {"submission_id": pick(self.sent, back), "outcome": outcome, "task_id": task}
        self.operate(now, receipt=receipt | {"charge_micros": charge, "from_sender": from_sender})

    @precondition(lambda self: self.sent)
    @rule(back=recent, delivery=st.sampled_from(purchase_pb2.Delivery.values()[1:]), now=on_time)
    def deliver(self, back, delivery, now):
        self.operate(now, delivery={"submission_id": pick(self.sent, back), "delivery": delivery})

    @rule(caller=callers, hold=amounts, charge=charges, status=st.sampled_from([200, 429, 500]), now=on_time)
    def call_model(self, caller, hold, charge, status, now):
        claim = {"nonce": self.name("nonce"), "session_id": self.sessions[caller].id, "provider": "chat"}
        self.operate(True, model_claim=claim | {"hold_micros": hold, "currency": "USD"})
        if self.calls:
            self.operate(
                now, model_receipt={"call_id": self.calls[-1], "charge_micros": charge, "http_status": status}
            )

    @rule(back=st.integers(1, 30))
    def arrive_late_or_again(self, back):
        self.make(pick(self.posted, back))

    @rule(seconds=st.sampled_from([6, 11]), sender_dies=st.booleans(), now=on_time)
    def pass_time(self, seconds, sender_dies, now):
        self.now += seconds
        if sender_dies:
            self.operate(now, sender_ended={"sender_id": self.sender})
            self.sender = self.name("sender")
        self.operate(True, heartbeat={"binding_ids": ["binding"], "nonces": list(self.granted)[-1:]})
        liveness.sweep(self.connection, self.liveness_clock)

    @precondition(lambda self: self.sent)
    @rule(back=recent, how=st.sampled_from(ledger_pb2.Resolution.values()[1:]), charge=amounts, now=on_time)
    def review(self, back, how, charge, now):
        ending = {"submission_id": pick(self.sent, back), "resolution": how, "charge_micros": charge}
        resolve = ledger_pb2.ResolveRequest(decision=self.decision(), task_id="task", **ending)
        self.post(now, lambda: decisions.resolve(self.connection, resolve))
        causes = [freeze.id for freeze in freeze_store.listing(self.connection, include_closed=False)]
        unfreeze = ledger_pb2.UnfreezeRequest(decision=self.decision(), freeze_ids=causes)
        self.post(now, lambda: decisions.unfreeze(self.connection, unfreeze))

    @invariant()
    def the_books_are_sound(self):
        connection = self.connection
        self.auditor.audit(
            list(account_store.list_entries(connection, ledger_pb2.Page()).entries),
            submission_store.listing(connection, ledger_pb2.ListSubmissionsRequest()).submissions,
            model_call_store.list_calls(connection, ledger_pb2.ListModelCallsRequest()).model_calls,
            [
                account_store.balance_of(connection, terms)
                for terms in account_store.list_authorizations(connection, "")
            ],
            freeze_store.listing(connection, include_closed=False),
        )
