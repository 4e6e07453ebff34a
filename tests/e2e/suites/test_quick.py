"""The quick part of `make suites`, and whether its tables are of today's suites."""

import re
import sys

import pytest
import yaml

from counterfoil.artifacts.trees import Folder
from counterfoil.suites.expectations import load_expectations
from counterfoil.suites.registry import load_registry
from scripts import prove_suites
from scripts.prove_suites import FLAWS, ROOT, TABLES, Family, Flaw, Outcome, problems_of, trippers

SUITES = sorted(path.parent.name for path in FLAWS.glob("*/flaws.yaml"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("suite", SUITES)
def test_the_careful_agent_passes_and_the_quick_flaws_trip_what_they_should(suite, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["prove_suites", suite, "--quick", "--keep", str(tmp_path)])
    assert prove_suites.main() == 0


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
    family = Family(careful="careful", host_cases=["b"], flaws=flaws)
    outcomes = {
        "careful": Outcome({"a": "pass"}, {"a.one": "PASS", "a.two": "NOT_APPLICABLE"}),
        "sloppy": Outcome({"a": "fail"}, {"a.one": "PARTIAL", "a.two": "BLOCKED"}),
        "idle": Outcome({"a": "pass", "b": "pass"}, {"a.one": "FAIL", "a.two": "FAIL"}),
    }
    assert [each for name, outcome in outcomes.items() for each in problems_of(name, outcome, family)] == [
        "careful: a.two is NOT_APPLICABLE",
        "sloppy leaves a.two BLOCKED",
        "idle passes a",
    ]
    assert trippers(family, outcomes) == {"a.one": ["sloppy"], "a.two": []}
