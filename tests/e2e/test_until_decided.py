"""`eval --until-decided`, through an interruption."""

import signal
from decimal import Decimal
from xml.etree import ElementTree

from counterfoil.paired_stats.stopping import place_in_order
from tests.e2e.console.site import Site
from tests.support import cli
from tests.support.evaluations import GENERATE, agent_row, outcomes, painter


def test_it_buys_little_past_its_answer_and_says_what_that_saved(evaluation):
    practice = evaluation.practice
    evaluation.write(20, {"idle": painter("idles"), "model": GENERATE})
    alone = evaluation("eval", "pictures.yaml", "--budget", 5, "--until-decided", "--agent", "idle", expect=2)
    assert "needs something to decide" in alone.stderr
    order = sorted((f"s{number}" for number in range(1, 21)), key=lambda case_id: place_in_order(7, case_id))

    # The third is slow, so the run goes no further than five from there.
    practice.fault(body_contains=evaluation.prompt(order[2][1:]), action="hold")
    running = evaluation.start("eval", "pictures.yaml", "--budget", 5, "--until-decided", "--seed", 7)
    run_id = cli.run_id_of(running)
    practice.wait_for(count=7)
    running.send_signal(signal.SIGINT)
    cli.finish(running, expect=3)
    assert len(practice.requests()) == 7
    practice.clear_faults()
    practice.release()
    result = evaluation.resume(run_id, expect=1)

    stop, bought = result.summary["early_stop"], len(practice.bill())
    assert (stop["counted_cases"], stop["reason"]) == (8, "model is better than idle")
    assert 8 <= bought <= stop["started_cases"] <= 12
    assert Decimal(stop["saved"]) == (20 - bought) * Decimal("0.04")
    expected = [("pass", None, None)] * bought + [("not_started", None, None)] * (20 - bought)
    assert [outcomes(result, "model")[case_id] for case_id in order] == expected
    spared = result.trial("model", order[-1])
    assert {(each["status"], each["owner"]) for each in spared["assertions"]} == {("NOT_RUN", None)}
    row = agent_row(result, "model")
    assert (row["planned"], row["counted"], row["pass_rate"], row["invalid"]) == (20, 8, 1, 0)
    assert result.summary["gate"]["clauses"][0]["detail"].startswith("0 of 8 trials up to the early stop")
    for name in ("report.txt", "report.md", "report.html"):
        text = (result.path / name).read_text().replace("\\", "")
        assert "Stopped early, after 8 of 20 samples" in text
        assert f"saved about {stop['saved']} USD" in text
    junit = ElementTree.parse(result.path / "junit.xml").getroot()
    assert (junit.get("errors"), junit.get("skipped")) == ("0", str(stop["trials_not_started"]))

    site = Site(evaluation)
    try:
        page = site.signed_in(site.token).get(f"/runs/{run_id}").text
    finally:
        site.stop()
    assert "Stopped early, after 8 of 20 samples" in page
    assert "8 of 8 pass" in page

    comparison = evaluation("compare", run_id, "--json").json
    overall = comparison["pairings"][0]["overall"]
    assert (overall["cases"], overall["conclusion"]) == (8, "better")
    # The test for a fixed number of cases would have said 0.008.
    assert 0.02 < overall["p_value"] <= 0.05
    again = evaluation("rerun-failed", run_id, "--dry-run", "--json").json
    assert len(again["trials"]) == result.summary["counts"]["fail"]
