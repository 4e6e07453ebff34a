from tests.support.reconciling import buy


def test_an_output_that_was_given_up_is_brought_in_and_nothing_is_bought(project):
    project.practice.fault(on="download", action="refuse", status=410)
    guard = project.attach().guard()
    buy(guard, "fal")
    (lost,) = guard.settled()
    guard.binding.detach()
    assert "HTTP 410" in project.cli("fetch", lost.id, expect=3).stdout

    project.practice.clear_faults()
    row = project.cli("fetch", lost.id[:12], "--json").json
    assert (len(row["artifacts"]), row["lost_outputs"], row["failure"]) == (1, [], None)
    assert "1 output stored" in project.cli("fetch", lost.id, env={}).stdout
    assert len(project.practice.bill()) == 1


def test_an_unknown_has_nothing_to_fetch(project):
    lost = project.lose("fal")
    assert f"ledger reconcile {lost.id}" in project.cli("fetch", lost.id, expect=2).stderr
