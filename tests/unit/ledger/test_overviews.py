"""What the console asks of the ledger."""

from counterfoil.v1 import ledger_pb2
from tests.support.ledger import call_model, unique


def test_a_runs_totals_are_those_of_its_account(ledger):
    session = ledger.permitted()
    bought = ledger.buy(session, "a")
    ledger.permit(session, "other")
    ledger.send(session, "b", hold_micros=300)
    call_model(ledger, session, tokens=400, micros=200)
    (total,) = ledger.call("GetTotals", run_id=session.run_id).totals
    assert (total.charged_micros, total.held_micros) == ledger.money() == (100, 500)
    assert (total.agent_id, total.tokens) == (session.agent_id, 400)
    wanted = {"run_id": session.run_id, "agent_ids": [session.agent_id]}
    (trial,) = ledger.call("GetTotals", **wanted, case_ids=[bought.case_id]).totals
    assert (trial.case_id, trial.repetition, trial.charged_micros) == (bought.case_id, bought.repetition, 100)
    assert not ledger.call("GetTotals", **wanted, case_ids=["another"]).totals


def test_guard_jobs_are_listed_newest_first_a_page_at_a_time(ledger):
    names = [unique("job") for _ in range(3)]
    for name in names:
        ledger.job(name)
    ledger.authorize()
    first = ledger.call("GetBalances", kind="job", page=ledger_pb2.Page(size=2, newest_first=True))
    rest = ledger.call(
        "GetBalances", kind="job", page=ledger_pb2.Page(size=1, newest_first=True, token=first.next_token)
    )
    subjects = [each.authorization.subject for each in (*first.balances, *rest.balances)]
    assert subjects == [f"job:{name}" for name in reversed(names)]
