import json
import shutil
import subprocess
import sys
from pathlib import Path

import counterfoil_judge
from counterfoil_judge.answer_key import SCORER_VERSION, scorer_with
from tests.unit.judge.golden import GOLDEN, changed, decisions

RECORD = "python -m tests.unit.judge.golden"


def test_the_judge_decides_what_its_version_has_always_decided(store):
    golden, now = json.loads(GOLDEN.read_text()), decisions(store)
    assert golden["version"] == SCORER_VERSION, f"The version has changed. Record it with: {RECORD}"
    assert changed(golden["decisions"], now) == [], (
        "The same evidence is now judged differently. If that is meant, raise SCORER_VERSION in "
        f"counterfoil_judge/answer_key.py and run: {RECORD}\n"
        f"If no release has had version {SCORER_VERSION}, keep it and run: {RECORD} --unreleased"
    )
    assert now.keys() == golden["decisions"].keys(), (
        f"Only lanes or checks changed. Keep the version: {RECORD}"
    )


def test_a_comment_in_the_judge_leaves_runs_comparable(tmp_path):
    copy = shutil.copytree(Path(counterfoil_judge.__file__).parent, tmp_path / "counterfoil_judge")
    with (copy / "verdict.py").open("a") as file:
        file.write("# A comment.\n")
    code = (
        "from counterfoil_judge import answer_key; "
        "print(answer_key.__file__, answer_key.scorer_with([]).digest)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == [str(copy / "answer_key.py"), scorer_with([]).digest]
