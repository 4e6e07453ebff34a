"""The reference suites' service of evidence, and the tables of their flaws."""

import re
import runpy

import pytest
import yaml

from counterfoil.artifacts.trees import Folder
from counterfoil.suites.expectations import load_expectations
from counterfoil.suites.registry import load_registry
from scripts.prove_suites import FLAWS, TABLES, AgentResults, Flaw, FlawSet, flaws_by_assertion, problems_of
from tests.support.paths import ROOT

SUITES = sorted(path.parent.name for path in FLAWS.glob("*/flaws.yaml"))
SUITE = ROOT / "fixtures/suites/incident-diagnosis"
HOUR = "cluster=c-17&from=2026-01-05T10:00Z&to=2026-01-05T11:00Z"


@pytest.fixture(scope="module")
def answer():
    return runpy.run_path(str(SUITE / "evidence/serve.py"))["answer"]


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


@pytest.mark.parametrize("suite", SUITES)
def test_the_table_has_every_flaw_and_every_assertion_with_one_that_trips_it(suite):
    files = Folder(ROOT / "fixtures/suites" / suite)
    expected = load_expectations(files, load_registry(files, suite))
    flaws = yaml.safe_load((FLAWS / suite / "flaws.yaml").read_bytes())["flaws"]
    page = (TABLES / f"{suite}.md").read_text()
    rows = re.findall(r"(?m)^\| `(.+?)` \|", page)
    assert rows == [*flaws, *(each.id for case in expected.values() for each in case.value.assertions)]
    assert "**none**" not in page


def test_the_proof_fails_where_it_should():
    flaws = {"sloppy": Flaw(does="", trips=["a.*"]), "idle": Flaw(does="", passes_nothing=True)}
    family = FlawSet(careful="careful", host_cases=["b"], flaws=flaws)
    outcomes = {
        "careful": AgentResults({"a": "pass"}, {"a.one": "PASS", "a.two": "NOT_APPLICABLE"}),
        "sloppy": AgentResults({"a": "fail"}, {"a.one": "PARTIAL", "a.two": "BLOCKED"}),
        "idle": AgentResults({"a": "pass", "b": "pass"}, {"a.one": "FAIL", "a.two": "FAIL"}),
    }
    assert [each for name, outcome in outcomes.items() for each in problems_of(name, outcome, family)] == [
        "careful: a.two is NOT_APPLICABLE",
        "sloppy leaves a.two BLOCKED",
        "idle passes a",
    ]
    assert flaws_by_assertion(family, outcomes) == {"a.one": ["sloppy"], "a.two": []}
