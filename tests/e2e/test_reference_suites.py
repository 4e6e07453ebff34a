"""What is in the reference suites. tests/suites runs them."""

from collections import Counter

from counterfoil.project.load import Project
from counterfoil.suites.expectations import load_expectations
from tests.support import cli


def test_incident_diagnosis_is_copied_out_with_distinct_causes_all_seven_buckets_and_one_shadow(tmp_path):
    said = cli.counterfoil("init", tmp_path, "--suite", "incident-diagnosis").stdout
    assert ("counterfoil run incident-diagnosis" in said, "authorize" in said) == (True, False)
    suite = Project.at(tmp_path).suite("incident-diagnosis")
    cases = [each.value for each in load_expectations(suite.files, suite.registry).values()]
    facts = [each.check.output_fact for case in cases for each in case.assertions if each.check.output_fact]
    assert len({each.equals for each in facts if each.name == "root_cause"}) == len(cases) == 8
    assert {len({each.bucket for each in case.assertions}) for case in cases} == {7}
    assert [case.mode for case in cases].count("blended") == 1


def test_product_ads_has_26_cases_and_120_assertions_and_its_plan_is_its_quota(tmp_path):
    cli.counterfoil("init", tmp_path, "--suite", "product-ads")
    plan = cli.counterfoil("run", "product-ads", "--dry-run", "--json", cwd=tmp_path).json
    assertions = [each for trial in plan["trials"] for each in trial["assertions"]]
    assert (len(plan["trials"]), len(assertions), plan["greatest_cost"]) == (26, 120, "1.87")
    assert {each["layer"] for each in assertions} == {"regression", "agent", "live", "content"}
    quotas = Project.at(tmp_path).suite("product-ads").registry.quotas
    assert Counter(each["kind"] for each in plan["purchases"]) == {k: q.normal for k, q in quotas.items()}
    assert [(q.normal, q.reserve) for q in quotas.values()] == [(11, 2), (4, 1), (3, 1)]
