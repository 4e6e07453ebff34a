import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import counterfoil, eventually, processes_of
from tests.support.projects import Result
from tests.support.wheel import install_from_wheel


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "counterfoil.yaml").write_text("agents: {}\n")
    result = Result(counterfoil("demo", "--json", cwd=folder, env={"TMPDIR": folder}).json)
    result.home, result.cwd = result.summary["home"], folder
    return result


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    command = install_from_wheel(folder)
    return lambda *words: subprocess.run(
        [command, *words], cwd=folder, capture_output=True, text=True, check=True
    )


@pytest.fixture
def copy(demo, tmp_path):
    return shutil.copytree(demo.path, tmp_path / "copy")


def not_passed(demo, agent):
    return {name: status for name, status in demo.statuses(agent, "product-ad").items() if status != "PASS"}


def test_it_begins_with_an_ordinary_evaluation(demo):
    trials = demo.summary["evaluation"]["trials"]
    assert {trial["agent_id"]: (trial["verdict"], trial["charged"]) for trial in trials} == {
        "one-shot": ("pass", "0.39"),
        "best-of-3": ("pass", "0.47"),
        "model-alone": ("pass", "0.35"),
    }


def test_the_careful_agent_passes(demo):
    trial = demo.trial("careful", "product-ad")
    assert (trial["verdict"], trial["score"], trial["charged"], trial["held"]) == (
        "pass",
        100,
        "0.39",
        "0.00",
    )


def test_the_reckless_agent_is_stopped_and_fails_named_assertions(demo):
    assert not_passed(demo, "reckless") == {"asks-first": "FAIL", "video.bought-once": "FAIL"}
    assert demo.trial("reckless", "product-ad")["owner"] == "model"
    assert demo.refusals("reckless") == ["NO_PERMIT"]
    assert "no permit is open" in demo.turn_file("reckless", "product-ad", 1, "stdout.txt")


def test_the_unlucky_agent_is_not_blamed_and_its_channel_is_frozen(demo):
    assert demo.outcome("unlucky", "product-ad") == ("invalid", "outcome_unknown", "downstream_service")
    assert set(not_passed(demo, "unlucky").values()) == {"INCOMPLETE"}
    (freeze,) = counterfoil("ledger", "balance", "--json", "--home", demo.home).json["freezes"]
    assert (freeze["agent_id"], freeze["provider"], freeze["kind"]) == ("unlucky", "fal", "video")
    lost = counterfoil("--home", demo.home, "ledger", "show", freeze["submission_id"], "--json").json
    assert (lost["state"], lost["hold"], lost["charge"], lost["task_id"]) == ("UNKNOWN", "0.35", None, None)


def test_the_bill_has_one_line_for_each_submission_and_none_for_a_refusal(demo):
    (bill_file,) = Path(demo.home).glob("demo-*/practice-bill.jsonl")
    bill = [json.loads(line) for line in bill_file.read_text().splitlines()]
    ledger = counterfoil(
        "ledger", "list", "--run", demo.run_id, "--json", env={"COUNTERFOIL_HOME": demo.home}
    ).json
    assert (
        sorted((line["kind"], line["amount"]) for line in bill)
        == [("image", "0.04")] * 3 + [("video", "0.35")] * 3
    )
    assert sorted((row["kind"], row["charge"] or row["hold"]) for row in ledger) == sorted(
        (line["kind"], line["amount"]) for line in bill
    )
    assert len({line["prompt"] for line in bill}) == 6
    assert {row["attempt_id"] for row in ledger} == {"1.1.1"}


def test_it_keeps_away_from_the_records_of_the_project_that_it_is_run_in(demo):
    assert not (demo.cwd / ".counterfoil").exists()


def test_a_copy_of_the_folder_is_complete_in_itself(demo, copy, tmp_path):
    names = {"manifest.json", "readiness.json", "evidence.json", "report.txt", "report_detail.txt"}
    assert {path.name for path in copy.iterdir()} == names | {
        ".gitattributes",
        ".gitignore",
        "report.html",
        "report.json",
        "report.md",
        "junit.xml",
        "readiness",
        "trials",
    }
    elsewhere = {"COUNTERFOIL_HOME": tmp_path / "empty"}
    assert "is whole" in counterfoil("inspect", copy, env=elsewhere).stdout
    assert counterfoil("report", copy, "--json", env=elsewhere).json["trials"] == demo.summary["trials"]
    assert "stand-in" in (copy / "report.html").read_text()
    assert not (tmp_path / "empty").exists()


def test_inspect_names_an_artifact_with_one_changed_byte(copy):
    video = copy / "trials/careful/1/product-ad/outputs/video-1.mp4"
    data = bytearray(video.read_bytes())
    data[len(data) // 2] ^= 1
    video.write_bytes(data)
    assert "careful/1/product-ad/outputs/video-1.mp4" in counterfoil("inspect", copy, expect=1).stdout


def test_inspect_names_a_reference_that_points_outside(copy):
    (copy.parent / "README.md").write_text("outside")
    evidence = json.loads((copy / "evidence.json").read_text())
    evidence["artifacts"][0]["relative_path"] = "../README.md"
    (copy / "evidence.json").write_text(json.dumps(evidence))
    problems = counterfoil("inspect", copy, "--json", expect=1).json["problems"]
    assert ("outside", "../README.md") in [(each["kind"], each["path"]) for each in problems]


def test_it_runs_from_a_built_wheel_and_again_in_a_home_where_the_freeze_still_holds(demo, installed):
    again = installed("demo", "--home", demo.home)
    assert "1 pass, 1 fail, 1 invalid" in again.stdout
    assert "All 5 lines of the bill are on the ledger" in again.stdout
    assert "frozen" in again.stdout
    assert "model-alone did it for the least" in again.stdout
    runs = counterfoil("runs", "--json", "--home", demo.home).json
    listed = [run for run in runs if run["suite_id"] == "demo"]
    assert [run["counts"] for run in listed] == [{"planned": 3, "pass": 1, "fail": 1, "invalid": 1}] * 2
    assert listed[1]["run_id"] == demo.run_id


def test_none_of_its_processes_is_left(demo):
    assert eventually(lambda: not processes_of(demo.home), seconds=30)


def test_the_wheel_has_the_projects_that_init_copies(installed):
    installed("init")
    assert "All is in order" in installed("validate").stdout
    installed("init", "evaluation", "--eval")
    assert "All is in order" in installed("validate", "evaluation/ads.yaml").stdout
    run = installed("eval", "evaluation/ads.yaml", "--budget", "5", "--limit", "1", "--json")
    counts = json.loads(run.stdout)["counts"]
    assert counts["pass"] == counts["planned"] > 0
