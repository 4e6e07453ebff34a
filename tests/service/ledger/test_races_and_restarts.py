from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.ledger import LONG_SILENCE_TIMEOUT, LedgerClient, reason, said, unique
from tests.support.services import ServiceProcess


def test_fifty_concurrent_claims_against_a_budget_for_ten_admit_ten(ledger_process, tmp_path):
    with ExitStack() as stack:
        clients = [LedgerClient.of(ledger_process)]
        if ledger_process.settings.database.startswith("postgresql"):
            replica = ServiceProcess(
                "ledger", tmp_path, env=LONG_SILENCE_TIMEOUT, database=ledger_process.settings.database
            )
            clients.append(LedgerClient.of(stack.enter_context(replica)))
        clients[0].authorize(1000)
        claims = [clients[0].claim_of(clients[0].permitted(str(n)), n) for n in range(50)]
        with ThreadPoolExecutor(50) as pool:
            answers = list(pool.map(lambda n: said(clients[n % len(clients)].do(claim=claims[n])), range(50)))
    assert sorted(answers) == ["OVER_TOTAL_CAP"] * 40 + ["granted"] * 10
    assert clients[0].money() == (0, 1000)


def test_an_unknown_still_freezes_after_a_restart_a_new_run_a_new_name_and_more_money(ledger, ledger_process):
    lost = ledger.receipt(ledger.send(ledger.permitted()), "unknown")
    ledger_process.kill()
    ledger_process.start()
    ledger.authorize(10**9, participants=[ledger.rival])
    assert [freeze.agent_id for freeze in ledger.unfreeze().still_open] == [ledger.agent, ledger.rival]
    for agent in (ledger.agent, ledger.rival, unique("unnamed")):
        withheld = ledger.permit(ledger.open(run_id=unique("run"), agent_id=agent))
        assert (reason(withheld), withheld.cause_submission_id) == ("CHANNEL_FROZEN", lost.id)
    assert ledger.money() == (0, 100)
    ledger.receipt(lost, "accepted")
    assert ledger.permit(ledger.open(run_id=unique("run"), agent_id=ledger.rival)) is None
    assert not ledger.freezes()
