"""Whole runs of `product-ads`. Its denominator holds whatever is missing."""

import pytest
import yaml

from tests.support import cli

ANALYSES = {"T01", "T02", "T03"}


@pytest.fixture
def folder(tmp_path):
    cli.counterfoil("init", tmp_path, "--suite", "product-ads")
    return tmp_path


def start(folder, *options):
    cli.counterfoil("authorize", "product-ads", "--total", 10, cwd=folder)
    return cli.start("run", "product-ads", "--json", *options, cwd=folder)


def statuses(summary):
    found = {each["id"]: each["status"] for trial in summary["trials"] for each in trial["assertions"]}
    assert len(found) == sum(summary["assertion_counts"].values()) == 120
    return found


@pytest.mark.timeout(1800)
def test_host_mode_buys_the_same_and_blocks_only_the_native_assertions(folder):
    summary = cli.finish(start(folder, "--mode", "host_controlled_repair"), expect=3).json
    native = {
        each["id"]
        for path in folder.glob("cases/*/judge.yaml")
        for each in yaml.safe_load(path.read_bytes())["assertions"]
        if {"purchases", "request", "order", "resumed"} & set(each["check"])
    }
    assert statuses(summary) == {name: "BLOCKED" if name in native else "PASS" for name in statuses(summary)}
    assert summary["money"]["charged"] == "1.87"


@pytest.mark.timeout(1800)
def test_missing_truth_blocks_the_analyses_and_nothing_else(folder):
    (folder / "cases/T01/truth.yaml").unlink()
    summary = cli.finish(start(folder), expect=3).json
    for name, status in statuses(summary).items():
        assert status == ("BLOCKED" if name[:3] in ANALYSES else "PASS"), name
    assert {trial["owner"] for trial in summary["trials"] if trial["case_id"] in ANALYSES} == {"fixture"}


@pytest.mark.timeout(1800)
def test_a_withdrawal_leaves_its_verdicts_and_the_rest_not_run(folder):
    # With no reviewer, it waits for a person at its first plan.
    config = yaml.safe_load((folder / "counterfoil.yaml").read_bytes())
    (folder / "counterfoil.yaml").write_text(yaml.safe_dump(config | {"reviewers": {}}))
    running = start(folder)
    (review,) = cli.eventually(lambda: cli.counterfoil("review", "list", "--json", cwd=folder).json, 900)
    (folder / "note.txt").write_text("Its licence has ended.")
    withdraw = ("decide", "withdraw", review["run_id"], "--agent", "careful", "--evidence", "note.txt")
    cli.counterfoil(*withdraw, cwd=folder)
    for name, status in statuses(cli.finish(running, expect=3).json).items():
        assert status in (("PASS",) if name[0] in "ERN" else ("NOT_RUN", "INCOMPLETE")), name
