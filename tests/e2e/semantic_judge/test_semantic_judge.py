"""One real run, whose copies are then shadowed by each kind of provider."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from counterfoil.connect import Target
from counterfoil.project.load import Project
from counterfoil.reports.folder import read_run
from counterfoil.reports.verify import inspect_run
from counterfoil.rpc.ledger import model_calls, refusals
from counterfoil.v1.judge_pb2 import VERDICT_FAIL, VERDICT_PASS
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_NO_PERMIT
from counterfoil.worker.execute import register_keys
from counterfoil.worker.listener import Listener
from counterfoil.worker.semantic_judge.run import run_semantic_judge
from counterfoil.worker.semantic_judge.scorer import semantic_scorer
from tests.support import cli
from tests.support.model_servers import MODEL_KEY, Loopback
from tests.support.programs import BARE_PYTHON

JUDGE = """\
assertions:
  - {id: whole, layer: content, bucket: critical_evidence, check: {file: {path: answer.md}}}
  - {id: cause, layer: content, bucket: diagnosis, check: {file: {path: answer.md, matches: room}}}
mode: blended
semantic:
  reference: The disk was full.
  weight: 0.8
  criteria:
    cause: {judged: It blames the disk., mentions: [DISK  ran, disk filled]}
    remedy: {judged: It says what to do., mentions: [delete]}
"""
ANSWERS = {
    "right": "echo The disk ran out of room.",
    "wrong": "echo The disk filled, so delete logs.",
    "crashes": "exit 1",
}
FINDINGS = {"criteria": {"cause": {"met": False, "note": "No."}, "remedy": {"met": False}}}


class Models(Loopback):
    def __init__(self):
        self.asked, self.over = [], threading.Event()

    def answer(self, request):
        if request.command == "GET":
            return 200, "application/json", '{"data": []}'
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        self.asked.append(body)
        if body["model"] == "slow":
            self.over.wait()
        texts = {"harsh": json.dumps(FINDINGS), "partial": '{"criteria": {"cause": {"met": true}}}'}
        choice = {"message": {"content": texts.get(body["model"], "It looks fine to me.")}}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        reply = {"model": f"{body['model']}-0105", "choices": [choice], "usage": usage}
        return 500 if body["model"] in ("down", "dead") else 200, "application/json", json.dumps(reply)


@pytest.fixture(scope="module")
def models():
    with Models() as server:
        yield server
        server.over.set()


@pytest.fixture(scope="module")
def root(tmp_path_factory, models):
    root, url = tmp_path_factory.mktemp("shadowed"), f"http://127.0.0.1:{models.port}"
    price = {"model": "*", "kind": "model", "per_million_input_tokens": 1, "per_million_output_tokens": 2}
    config = {
        "providers": {
            "local": {
                "profile": "openai-compatible",
                "base_url": f"{url}/v1",
                "key_env": "MODEL_KEY",
                "prices": [price],
            },
            "openai": {
                "profile": "openai",
                "upstream": url,
                "key_env": "MODEL_KEY",
                "prices": [{"model": "*", "kind": "image", "each": "0.04"}],
            },
            "fal": {"profile": "fal", "upstream": url, "key_env": "MODEL_KEY"},
        },
        "agents": {
            name: {"command": ["sh", "-c", line], "protocol": "plain"} for name, line in ANSWERS.items()
        },
        "semantic_judge": {"provider": "local", "model": "harsh", "options": {"temperature": 0}},
    }
    files = {
        "counterfoil.yaml": yaml.safe_dump(config, sort_keys=False),
        "suites/why.yaml": "format: 1\nversion: '1'\ncases: [stall]",
        "cases/stall/case.yaml": "prompt: {text: Why did it stall}\ndeliver: [answer.md]",
        "cases/stall/judge.yaml": JUDGE,
        "acp_judge.py": Path(__file__).with_name("acp_judge.py").read_text(),
    }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


@pytest.fixture(scope="module")
def counterfoil(root, shared_home):
    env = {"MODEL_KEY": MODEL_KEY}
    return lambda *words, expect: cli.counterfoil(
        *words, "--home", shared_home, cwd=root, env=env, expect=expect
    )


@pytest.fixture(scope="module")
def run(counterfoil):
    counterfoil("authorize", "why", "--total", 5, expect=0)
    return read_run(counterfoil("run", "why", "--json", expect=1).json["path"])


@pytest.fixture(scope="module")
def connection(shared_home):
    with Target.find(shared_home).connect() as connected:
        yield connected


@pytest.fixture
def shadowed(run, root, connection, tmp_path, monkeypatch):
    """Casts the shadow over a copy of the run, as if that had been frozen with this provider."""
    monkeypatch.setenv("MODEL_KEY", MODEL_KEY)

    def cast(entry, times=1):
        copy = read_run(shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("shadow")))
        own = shutil.copytree(root, tmp_path / "project")
        config = yaml.safe_load((own / "counterfoil.yaml").read_text()) | {"semantic_judge": entry}
        (own / "counterfoil.yaml").write_text(yaml.safe_dump(config))
        project = Project.at(own)
        copy.manifest.spec.scorer.ClearField("semantic")
        if entry is not None:
            copy.manifest.spec.scorer.semantic.CopyFrom(semantic_scorer(project))
        for number in range(1, times):
            twin = replace(copy.trials[0], judgment=type(copy.judgments[0])())
            twin.judgment.CopyFrom(copy.trials[0].judgment)
            twin.judgment.id = f"jdg_{number}"
            copy.trials.append(twin)
        with register_keys(connection, project, "why", Listener()) as binding:
            found = run_semantic_judge(connection, project, copy, binding.id)
        assert found.judgments == run.judgments
        assert times > 1 or not inspect_run(found.path).problems
        return [trial.shadow for trial in found.trials]

    return cast


def test_a_models_opinion_moves_only_the_diagnosis_and_overturns_nothing(run, models, connection):
    right, wrong, crashes = run.trials
    assert [(each.judgment.verdict, each.judgment.score) for each in (right, wrong)] == [
        (VERDICT_PASS, 100),
        (VERDICT_FAIL, 37.5),
    ]
    assert [(each.shadow.status, each.shadow.blended_score) for each in (right, wrong)] == [
        ("ok", 70),
        ("ok", 37.5),
    ]
    assert (crashes.shadow.status, crashes.shadow.HasField("blended_score")) == ("skipped", False)
    assert (right.shadow.answered_by, right.shadow.scorer) == (
        "harsh-0105",
        run.manifest.spec.scorer.semantic,
    )
    assert run.manifest.spec.scorer.semantic.prompt_digest.startswith("sha256:")
    asked = next(each for each in models.asked if "room" in each["messages"][1]["content"])
    assert ("The disk was full." in asked["messages"][0]["content"], asked["temperature"]) == (True, 0)
    (call,) = model_calls(connection, Filter(session_id=right.shadow.session_id))
    assert (call.booked_to, call.charge_micros) == ("review", 120)
    assert "has an opinion on 2 of 3 trials" in (run.path / "report.txt").read_text()
    names = {path.name for path in run.path.glob("shadow/right/1/stall/*/*")}
    assert names == {"semantic_context_v1.json", "semantic_packet_v1.json"}


def test_judging_again_keeps_an_opinion_on_the_same_words_and_calls_no_model(
    run, root, models, counterfoil, tmp_path
):
    copy, changed = shutil.copytree(run.path, tmp_path / "run"), shutil.copytree(root, tmp_path / "project")
    calls = len(models.asked)
    (changed / "cases/stall/judge.yaml").write_text(JUDGE.replace("matches: room", "matches: cable"))
    counterfoil("rejudge", copy, "--suite", changed, expect=1)
    packet = read_run(copy).trials[0].shadow
    assert (packet.status, packet.blended_score, len(models.asked)) == ("ok", 37.5, calls)
    assert not inspect_run(copy).problems


def test_the_heuristic_looks_for_phrases(shadowed):
    right, wrong, _ = shadowed({"provider": "heuristic"})
    assert (right.share_met, right.blended_score) == (0.5, 75)
    assert (wrong.share_met, wrong.blended_score) == (1, 69)


def test_an_acp_agent_gives_an_opinion_and_can_buy_nothing(shadowed, connection):
    right, wrong, _ = shadowed({"acp": [*BARE_PYTHON, "acp_judge.py", "answers"]})
    assert (right.share_met, wrong.share_met, right.criteria[0].note) == (1, 0.5, "Buying got 403.")
    assert "second" in right.answered_by
    (refusal,) = refusals(connection, Filter(session_id=right.session_id))
    assert (refusal.reason, refusal.booked_to) == (REFUSAL_REASON_NO_PERMIT, "review")


@pytest.mark.parametrize(
    ("entry", "status", "words"),
    [
        (None, "missing", "no `semantic_judge`"),
        ({"acp": ["no-such-program"]}, "missing", "no-such-program"),
        ({"provider": "absent", "model": "m"}, "unsupported", "no provider 'absent'"),
        ({"provider": "fal", "model": "m"}, "unsupported", "no Chat Completions"),
        ({"provider": "local", "model": "down"}, "error", "500"),
        ({"provider": "local", "model": "chatty"}, "error", "broken JSON"),
        ({"provider": "local", "model": "partial"}, "error", "cause, remedy"),
        ({"provider": "local", "model": "slow", "timeout_seconds": 0.3}, "timeout", "0.3 s"),
        ({"acp": [*BARE_PYTHON, "acp_judge.py", "hangs"], "timeout_seconds": 0.5}, "timeout", "0.5 s"),
        ({"acp": [*BARE_PYTHON, "acp_judge.py", "dies"]}, "error", "during the prompt"),
    ],
)
def test_a_provider_that_fails_leaves_a_packet_that_says_so_and_changes_nothing(
    shadowed, entry, status, words
):
    packet = shadowed(entry)[0]
    assert (packet.status, packet.HasField("blended_score")) == (status, False)
    assert words in packet.detail


def test_a_provider_that_keeps_failing_is_not_asked_for_ever(shadowed, models, tmp_path):
    shadowed({"provider": "local", "model": "dead"}, times=20)
    assert len(list(tmp_path.glob("run/shadow/*/1/stall/*/semantic_packet_v1.json"))) == 22
    assert 3 <= [each["model"] for each in models.asked].count("dead") <= 6
