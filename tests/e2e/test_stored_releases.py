"""What each release stored opens whole in this version. scripts/keep_release.py makes the archives."""

import json
import shutil
import tarfile
from collections import Counter

import pytest

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.home import Home
from counterfoil.identity import record_from_json
from counterfoil.project.load import Project
from counterfoil.providers.setup import Setup
from counterfoil.v1.names import SERVICES
from counterfoil.v1.run_pb2 import Manifest
from counterfoil.worker.resume import prices_or_profiles_changed
from tests.support import cli
from tests.support.paths import RELEASES, ROOT


def held_in(now, then):
    """`now`, without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: held_in(now[name], then[name]) for name in then if name in now and name != "path"}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [held_in(*pair) for pair in zip(now, then, strict=True)]
    return now


def verdicts(summary):
    return [
        (trial["case_id"], trial["verdict"], trial["score"], [each["status"] for each in trial["assertions"]])
        for trial in summary["trials"]
    ]


def staged_run_in(home):
    """It was made last."""
    return max(home.glob("runs/2*"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_home_its_spool_its_suite_and_its_run_folder_open(release, tmp_path):
    with tarfile.open(release) as archive:
        archive.extractall(tmp_path, filter="data")
    home, seen = tmp_path / ".counterfoil", json.loads((tmp_path / "seen.json").read_text())
    folder = staged_run_in(home)
    sealed = json.loads((folder / "report.json").read_text())
    spooled = (home / "submitter").rename(tmp_path / "spooled")

    def look(*arguments, expect=0):
        return cli.counterfoil(*arguments, "--json", cwd=tmp_path, expect=expect).json

    with EmbeddedServices(Home(home), SERVICES):
        for command, then in seen.items():
            assert held_in(look(*command.split()), then) == held_in(then, then), command
        look("inspect", folder)
        assert verdicts(look("rejudge", folder, expect=3)) == verdicts(sealed)
        shutil.rmtree(folder)
        assert verdicts(look("report", folder.name)) == verdicts(sealed)
        (lane,) = look("repair", folder.name, "--dry-run")["lanes"]
        assert lane["case_ids"] == ["product-clip"]

        assert look("ledger", "list")[-1]["state"] == "UNKNOWN"
        by_model = {
            each["group"]["model"]: each["purchases"] for each in look("ledger", "summary", "--by", "model")
        }
        assert Counter(by_model) == Counter(each["model"] for each in look("ledger", "list"))
        (sender,) = spooled.glob("spool/*")
        shutil.move(sender, home / "submitter/spool")
        cli.service_process(home, "submitter").kill()
        cli.eventually(lambda: look("ledger", "list")[-1]["state"] == "ACKED")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_newer_built_in_profiles_do_not_keep_a_run_from_resuming(release, tmp_path):
    with tarfile.open(release) as archive:
        archive.extractall(tmp_path, filter="data")
    home = tmp_path / ".counterfoil"
    manifest = staged_run_in(home) / "manifest.json"
    digest = record_from_json(manifest.read_bytes(), Manifest).spec.setup_digest
    frozen = Setup.from_bytes(ArtifactStore(home / "artifacts").read(digest))
    assert not prices_or_profiles_changed(Project.at(tmp_path), frozen)

    config = tmp_path / "counterfoil.yaml"
    config.write_text(config.read_text().replace("0.04", "0.05"))
    assert prices_or_profiles_changed(Project.at(tmp_path), frozen)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_an_evaluation_opens_with_its_judgments_and_its_budget_and_can_be_reused(release, tmp_path):
    with tarfile.open(release) as archive:
        archive.extractall(tmp_path, filter="data")
    home = tmp_path / ".counterfoil"
    folder = min(home.glob("runs/2*"))
    judged = json.loads((folder / "judgments/2/report.json").read_text())

    def look(*arguments, expect=0):
        return cli.counterfoil(*arguments, "--json", cwd=tmp_path, expect=expect).json

    with EmbeddedServices(Home(home), SERVICES):
        look("inspect", folder)
        assert [each["cap"] for each in look("budget", "list")] == ["50.00"]
        again = look("eval", "pictures.yaml", "--reuse", folder, "--offline", expect=1)
        assert (sorted(verdicts(again)), again["money"]["charged"]) == (sorted(verdicts(judged)), "0.00")
        shutil.rmtree(folder)
        latest = look("report", folder.name)
        assert (latest["judgment"], verdicts(latest)) == (2, verdicts(judged))


def test_a_run_of_the_first_release_compares_with_a_new_one_once_judged_again(tmp_path):
    with tarfile.open(RELEASES[0]) as archive:
        archive.extractall(tmp_path, filter="data")
    (old,) = (tmp_path / ".counterfoil/runs").glob("2*")
    (tmp_path / "faults.json").write_text("[]")

    def counterfoil(*arguments, expect=0):
        return cli.counterfoil(*arguments, "--home", tmp_path / "new", cwd=tmp_path, expect=expect)

    counterfoil("authorize", "starter", "--total", 5)
    new = counterfoil("run", "starter", "--json").json["path"]
    _, refusal = counterfoil("compare", old, new, expect=2).stderr.splitlines()
    assert refusal.endswith(f"counterfoil rejudge RUN --home {tmp_path / 'new'}")
    counterfoil("rejudge", old, "--suite", tmp_path, expect=3)
    (pairing,) = counterfoil("compare", old, new, "--json").json["pairings"]
    assert (pairing["participant_changes"], pairing["overall"]["candidate_rate"]) == ([], 1)


def test_a_gate_whose_bounds_were_resampled_opens_with_them(tmp_path, shared_home):
    """The folder of a run of release 0.1.0 that failed against its baseline."""
    with tarfile.open(ROOT / "tests/stored/gates/0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    cli.counterfoil("inspect", tmp_path, "--home", shared_home)
    said = cli.counterfoil("report", tmp_path, "--home", shared_home).stdout
    assert "Gate: fail" in said
    assert "the difference is -56.7 to -23.3 points" in said
