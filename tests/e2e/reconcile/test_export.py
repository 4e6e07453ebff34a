import csv
import json

from counterfoil.v1 import ledger_pb2
from counterfoil.v1.purchase_pb2 import TokenUsage
from tests.support.reconciling import buy

FORMULA = '=HYPERLINK("x","风筝")'


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_hostile_text_stays_text_and_amounts_stay_numbers(project, tmp_path):
    buyer = project.attach().guard()
    buy(buyer, "openai")
    project.practice.fault(action="refuse", status=400, code="@SUM(1)", times=1)
    buy(buyer, "openai", model=FORMULA)
    bought, refused = buyer.settled()

    project.cli("export", "--output", tmp_path / "bought.csv")
    history = project.cli("export", "--what", "history").stdout

    assert (tmp_path / "bought.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    rows = {row["id"]: row for row in table(tmp_path / "bought.csv")}
    row = rows[refused.id]
    assert (row["model"], row["error_code"]) == (f"'{FORMULA}", "'@SUM(1)")
    assert (row["charge"], rows[bought.id]["charge"]) == ("", "0.04")
    assert ",-0.04,0.04," in history


def test_json_lines_has_the_rows_of_the_list_beyond_one_page(project):
    session = project.attach().guard().session
    claims = [
        ledger_pb2.ModelClaim(
            nonce=f"{session.id}-{number}",
            session_id=session.id,
            provider="openrouter",
            model="auto",
            hold_tokens=100,
            hold_micros=1000,
            currency="USD",
        )
        for number in range(501)
    ]
    operations = [ledger_pb2.Operation(model_claim=claim) for claim in claims]
    first = project.ledger.Transact(ledger_pb2.TransactRequest(operations=operations)).results[0].model_call
    receipt = ledger_pb2.ModelReceipt(
        call_id=first.id,
        usage=TokenUsage(input_tokens=1200, output_tokens=34),
        charge_micros=500,
        resolved_model="acme/large",
        resolved_upstream="Acme Cloud",
    )
    project.ledger.Transact(
        ledger_pb2.TransactRequest(operations=[ledger_pb2.Operation(model_receipt=receipt)])
    )

    listed = project.cli("list", "--model-calls", "--json").json
    lines = project.cli("export", "--what", "model-calls", "--format", "jsonl").stdout.splitlines()

    assert [json.loads(line) for line in lines] == listed
    own = [(row["input_tokens"], row["charge"]) for row in listed if row["run_id"] == session.run_id]
    assert own == [(1200, "0.0005")] + [(None, None)] * 500
    assert "acme/large at Acme Cloud" in project.cli("list", "--model-calls").stdout
