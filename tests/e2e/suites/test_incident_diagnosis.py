import runpy

import pytest

from counterfoil.project.load import Project
from counterfoil.suites.expectations import load_expectations
from tests.support import cli
from tests.support.paths import ROOT

SUITE = ROOT / "fixtures/suites/incident-diagnosis"
HOUR = "cluster=c-17&from=2026-01-05T10:00Z&to=2026-01-05T11:00Z"


@pytest.fixture(scope="module")
def answer():
    return runpy.run_path(str(SUITE / "evidence/serve.py"))["answer"]


def test_it_is_copied_out_with_distinct_causes_all_seven_buckets_and_one_shadow(tmp_path):
    said = cli.counterfoil("init", tmp_path, "--suite", "incident-diagnosis").stdout
    assert ("counterfoil run incident-diagnosis" in said, "authorize" in said) == (True, False)
    suite = Project.at(tmp_path).suite("incident-diagnosis")
    cases = [each.value for each in load_expectations(suite.files, suite.registry).values()]
    facts = [each.check.output_fact for case in cases for each in case.assertions if each.check.output_fact]
    assert len({each.equals for each in facts if each.name == "root_cause"}) == len(cases) == 8
    assert {len({each.bucket for each in case.assertions}) for case in cases} == {7}
    assert [case.mode for case in cases].count("blended") == 1


def test_the_service_gives_the_same_records_however_they_are_asked_for(answer):
    whole = answer(f"/logs?{HOUR}")[1].splitlines()
    narrow = answer("/logs?cluster=c-17&from=2026-01-05T18:19+08:00&to=2026-01-05T10:23Z&node=db-2&q=SPACE")
    assert narrow[1].splitlines() == [line for line in whole if "No space" in line][:2]
    assert answer(f"/metrics?{HOUR}&node=db-2&name=disk_used_pct")[1].endswith("db-2 disk_used_pct=100\n")


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("/incidents.toml", 404, "/logs, /metrics, /changes"),
        ("/logs?cluster=c-99", 404, "no such cluster"),
        ("/logs?cluster=c-17&from=2026-01-05T10:00&to=2026-01-05T11:00Z", 400, "with its zone"),
        ("/logs?cluster=c-17&from=2026-01-05T10:00Z&to=2026-01-06T11:00Z", 400, "six hours"),
        (f"/metrics?{HOUR}&name=cpu", 400, "disk_used_pct"),
        (f"/changes?{HOUR}&node=db-9", 400, "db-2"),
    ],
)
def test_a_bad_request_is_told_what_to_ask(answer, target, status, words):
    assert answer(target)[0] == status
    assert words in answer(target)[1]
