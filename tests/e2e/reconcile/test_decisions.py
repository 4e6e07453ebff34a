from decimal import Decimal

from counterfoil.identity import digest_of_bytes
from tests.support.reconciling import buy

BILL = ("--evidence", "bill.txt")


def test_each_resolution_says_what_changed_and_the_history_adds_up_to_the_balance(project, tmp_path):
    charged, unbought = project.lose("openai"), project.lose("fal")
    buyer = project.attach().guard()
    project.practice.fault(action="fail_task", times=1)
    buy(buyer, "replicate")
    [failed] = buyer.settled()
    project.lose("dashscope")

    said = project.cli(
        "resolve", charged.id[:12], "--charged", "0.03", *BILL, "--by", "ana", "--reason", "line 4"
    )
    released = project.cli("resolve", unbought.id, "--not-bought", *BILL, "--json").json
    confirmed = project.cli("resolve", failed.id, "--charged", "0.05", *BILL, "--json").json

    assert "was UNKNOWN, and is now FAILED" in said.stdout
    assert "0.03 USD is charged, in place of the hold of 0.04 USD" in said.stdout
    assert "openai/image is not frozen" in said.stdout
    assert (released["charge"], released["held"], released["frozen"]) == ("0.00", "0.00", False)
    assert confirmed["before"] == {"state": "FAILED", "held": "0.04", "charge": None}
    assert (confirmed["charge"], confirmed["freezes"][0]["cause"]) == ("0.05", "overcharge")

    history = project.cli("history", "--json").json
    [decision] = [entry for entry in history if entry["decided_by"] == "ana"]
    bill = (project.folder / "bill.txt").read_bytes()
    assert (decision["subject_id"], decision["reason"]) == (charged.id, "line 4")
    assert decision["evidence"] == digest_of_bytes(bill)
    balances = project.cli("balance", "--json").json["authorizations"]
    for balance in balances:
        entries = [entry for entry in history if entry["authorization_id"] == balance["authorization_id"]]
        for side in ("held", "charged"):
            assert sum(Decimal(entry[side]) for entry in entries) == Decimal(balance[side])
    shown = project.cli("history").stdout
    assert "Decided by ana: line 4" in shown
    totals = [sum(Decimal(balance[side]) for balance in balances) for side in ("held", "charged")]
    assert list(map(Decimal, shown.split()[-2:])) == totals

    [saved] = project.cli("show", charged.id, "--save", tmp_path, "--json").json["saved"]
    assert (tmp_path / saved).read_bytes() == bill


def test_a_resolution_without_sound_evidence_changes_nothing(project):
    lost, synchronous = project.lose("dashscope"), project.lose("openai")
    before = project.now(lost)
    for arguments, complaint in [
        ((lost.id, "--not-bought", "--charged", "1", *BILL), "one of"),
        ((lost.id, "--not-bought"), "Add --evidence"),
        ((lost.id, "--not-bought", "--evidence", "nowhere.pdf"), "nowhere.pdf cannot be read"),
        ((lost.id, "--task", "mistyped", *BILL), "has no task mistyped"),
        ((lost.id, "--task", "../models", *BILL), "not a task's id"),
        ((synchronous.id, "--task", "any", *BILL), "--charged"),
    ]:
        assert complaint in project.cli("resolve", *arguments, expect=2).stderr
    assert project.now(lost) == before


def test_a_task_found_without_its_key_is_downloaded_by_a_later_command(project, tmp_path):
    lost = project.lose("fal")
    task = project.practice.bill()[0]["task_id"]
    said = project.cli("resolve", lost.id, "--task", task, *BILL, env={}, expect=3)
    assert "is now ACKED" in said.stdout
    assert "FAL_KEY is not set" in said.stderr

    said = project.follow(said.stdout)
    assert "is now SUCCEEDED" in said.stdout
    project.follow(said.stdout, cwd=tmp_path, env={"COUNTERFOIL_HOME": project.home})
    assert (tmp_path / f"{lost.id}-1.png").read_bytes().startswith(b"\x89PNG")


def test_unfreeze_opens_what_was_reviewed_and_never_ends_an_unknown(project):
    buyer = project.attach().guard(freeze_channel=True)
    for provider in ("openai", "replicate"):
        project.practice.fault(action="refuse", status=400, times=1)
        buy(buyer, provider)
    advice = buy(buyer, "openai").json()["message"]
    lost = project.lose("fal")

    assert project.cli("unfreeze", "--agent", "nobody", "--json").json["closed"] == []
    [closed] = project.cli("unfreeze", "replicate/image", "--reason", "a typo", "--json").json["closed"]
    assert closed["provider"] == "replicate"
    said = project.follow(advice, expect=3).stdout

    assert "openai/image is open again" in said
    assert "HTTP 400" in said
    assert f"counterfoil ledger reconcile {lost.id}" in said
    assert buy(buyer, "openai").is_success
    assert "frozen" in buy(buyer, "fal", "another").json()["message"]
    assert project.now(lost).state == lost.state


def test_unfreeze_names_an_unknown_that_stops_only_its_own_request(project):
    lost = project.lose("fal", buyer=project.attach().guard())
    assert "still UNKNOWN" in project.cli("unfreeze", lost.id, expect=3).stdout


def test_an_amount_far_above_its_hold_is_asked_about_and_can_be_corrected(project):
    lost = project.lose("openai")
    asked = project.cli("resolve", lost.id, "--charged", "40", *BILL, expect=2).stderr
    assert "40.00 USD is far above the hold" in asked
    assert project.now(lost).state == lost.state
    assert project.cli("resolve", lost.id, "--charged", "40", *BILL, "--yes", "--json").json["frozen"]
    corrected = project.cli("resolve", lost.id, "--charged", "0.04", *BILL).stdout
    assert "0.04 USD is charged, in place of 40.00 USD" in corrected
    assert "openai/image is not frozen" in corrected


def test_a_request_that_is_written_off_can_be_bought_again(project):
    buyer = project.attach().guard()
    lost = project.lose("openai", "a kite to write off", buyer=buyer)
    assert buy(buyer, "openai", "a kite to write off").status_code == 403
    row = project.cli("write-off", lost.id, "--json").json
    assert (row["state"], row["resolution"], row["held"]) == ("UNKNOWN", "written_off", "0.04")
    assert buy(buyer, "openai", "a kite to write off").status_code == 200
    assert lost.id not in project.cli("reconcile", "--json").stdout
