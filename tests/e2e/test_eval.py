"""`eval`, with real services, a sandbox and the practice provider."""

import json
import signal
import uuid
from collections import Counter
from decimal import Decimal

import pytest
import yaml
from PIL import Image

from tests.support import cli
from tests.support.evaluations import GENERATE, agent_row, outcomes, painter, providers_at
from tests.support.model_servers import Loopback
from tests.support.programs import need
from tests.support.projects import Result

PASS = ("pass", None, None)


def billed(practice):
    return sum(Decimal(line["amount"]) for line in practice.bill())


def test_agents_that_buy_differently_are_compared_at_their_true_costs(evaluation):
    costs = {"one_shot": "0.08", "best_of_three": "0.24", "until_satisfied": "0.16", "stamps": "0.08"}
    costs |= {"saves_nothing": "0.08", "saves_all": "0.16", "idles": "0.00"}
    evaluation.write(2, {name: painter(name) for name in costs}, checks=[{"media": {"width": 256}}])
    result = evaluation.run(expect=1)
    assert {name: agent_row(result, name)["charged"] for name in costs} == costs
    assert Decimal(result.summary["money"]["charged"]) == billed(evaluation.practice) == Decimal("0.80")
    assert {name: set(outcomes(result, name).values()) for name in costs} == {
        name: {PASS} for name in costs
    } | {
        "saves_all": {("invalid", "output_ambiguous", "fixture")},
        "idles": {("fail", "not_delivered", "model")},
    }
    assert agent_row(result, "best_of_three")["cost_per_pass"] == "0.12"
    assert (result.path / "trials/stamps/1/s1/outputs/picture.png").read_bytes().endswith(b"our logo")
    assert len(list(result.path.glob("trials/best_of_three/1/s1/purchases/*.png"))) == 2


def test_an_agent_at_its_allowance_is_judged_if_it_copes_and_fails_if_it_does_not(evaluation):
    names = ("until_refused", "until_it_raises", "never_stops")
    evaluation.write(1, {name: painter(name) for name in names}, trial_budget="0.10")
    done = evaluation("eval", "pictures.yaml", "--budget", 5, expect=1)
    assert "until_refused was refused 1 time, in 1 trial: 1 over allowance." in done.stdout
    assert "until_refused is ahead: it passed 1 of 1 sample" in done.stdout
    result = Result(evaluation("report", done.stderr.split("Run ")[1].split(":")[0], "--json").json)
    assert [outcomes(result, name)["s1"] for name in names] == [
        PASS,
        *[("fail", "trial_budget", "model")] * 2,
    ]
    assert {agent_row(result, name)["charged"] for name in names} == {"0.08"}
    assert billed(evaluation.practice) == Decimal("0.24")


def test_an_allowance_that_nobody_declared_is_not_held_against_the_agent(evaluation):
    evaluation.write(10, {"greedy": painter("until_refused")})
    result = evaluation.run(budget="0.20", expect=3)
    assert outcomes(result, "greedy")["s1"] == ("invalid", "default_allowance", "harness")
    assert {(verdict, owner) for verdict, _, owner in outcomes(result, "greedy").values()} == {
        ("invalid", "harness")
    }
    assert billed(evaluation.practice) <= Decimal("0.20")


def test_a_drop_a_502_and_a_moderation_400_cost_three_trials_and_no_later_run(evaluation):
    practice = evaluation.practice
    practice.fault(prompt=evaluation.prompt(3), action="drop")
    practice.fault(prompt=evaluation.prompt(4), action="refuse", status=502, nginx=True, accepted=True)
    practice.fault(prompt=evaluation.prompt(5), action="refuse", status=400, code="moderation_blocked")
    evaluation.write(100, {"model": GENERATE})
    result = evaluation.run(expect=1)
    assert {case: outcome for case, outcome in outcomes(result, "model").items() if outcome != PASS} == {
        "s3": ("invalid", "outcome_unknown", "downstream_service"),
        "s4": ("invalid", "outcome_unknown", "downstream_service"),
        "s5": ("fail", "request_rejected", "model"),
    }
    assert len(practice.requests("create")) == 100
    assert any("no receipt had come for 2 purchases" in note for note in result.summary["notes"])
    practice.clear_faults()
    again = evaluation.run("--limit", 6, expect=3)
    assert [outcome[1] for outcome in outcomes(again, "model").values()] == [
        *(None, None, "repeats_unknown", "repeats_unknown", None, None)
    ]
    assert len(practice.requests("create")) == 104


@pytest.mark.parametrize("agent", [GENERATE, painter("one_shot"), painter("words_its_requests")])
def test_a_bad_key_pauses_the_run_and_resume_finishes_it_once_that_is_mended(evaluation, agent):
    evaluation.write(6, {"mine": agent}, concurrency=2)
    good, evaluation.env["OPENAI_API_KEY"] = evaluation.env["OPENAI_API_KEY"], "sk-revoked-0000000000"
    paused = evaluation("eval", "pictures.yaml", "--budget", 5, expect=3)
    run_id = paused.stderr.split("Run ")[1].split(":")[0]
    assert f"Run {run_id} has paused: openai refuses the key" in paused.stderr
    assert f"counterfoil resume {run_id}" in paused.stderr
    assert 1 <= len(evaluation.practice.requests()) <= 2
    assert [run["status"] for run in evaluation("runs", "--json").json if run["run_id"] == run_id] == [
        "paused"
    ]
    assert "has paused" in evaluation("resume", run_id, expect=3).stderr
    assert f"counterfoil resume {run_id}" in evaluation("report", run_id, expect=2).stderr
    evaluation.env["OPENAI_API_KEY"] = good
    assert set(outcomes(evaluation.resume(run_id), "mine").values()) == {PASS}


def test_first_trials_that_all_die_of_one_cause_pause_the_run(evaluation):
    library = evaluation.root / "library"
    library.mkdir()
    agent = painter("needs_a_library", str(library))
    evaluation.write(12, {"mine": agent, "model": GENERATE}, concurrency=2)
    paused = evaluation("eval", "pictures.yaml", "--budget", 5, expect=3)
    assert (
        "died of one cause, and none worked: the agent exited with status 1: ModuleNotFoundError"
        in paused.stderr
    )
    assert len(evaluation.practice.bill()) < 8
    (library / "palette.py").write_text("COLOUR = 'red'")
    result = evaluation.resume(paused.stderr.split("Run ")[1].split(":")[0])
    assert result.summary["counts"] == {"planned": 24, "pass": 24, "fail": 0, "invalid": 0}
    assert len(evaluation.practice.bill()) == 24


class Wordsmith(Loopback):
    """A model that never answers the same twice."""

    def __init__(self):
        self.calls = 0

    def answer(self, request):
        request.rfile.read(int(request.headers["Content-Length"]))
        self.calls += 1
        message = {"role": "assistant", "content": uuid.uuid4().hex}
        usage = {"prompt_tokens": 10, "completion_tokens": 10}
        return 200, "application/json", json.dumps({"choices": [{"message": message}], "usage": usage})


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_agent_whose_model_words_its_requests_buys_nothing_again(evaluation, how):
    practice = evaluation.practice
    practice.fault(body_contains="painting:", action="hold")
    with Wordsmith() as model:
        providers = providers_at(practice.url)
        providers["openrouter"] = {
            "upstream": f"http://127.0.0.1:{model.port}",
            "key_env": "FAL_KEY",
            "prices": [
                {"model": "*", "kind": "model", "per_million_input_tokens": 1, "per_million_output_tokens": 1}
            ],
        }
        evaluation.write(
            3, {"mine": painter("words_its_requests", "openrouter")}, providers=providers, trial_budget=1
        )
        running = evaluation.start("eval", "pictures.yaml", "--budget", 50)
        run_id = cli.run_id_of(running)
        practice.wait_for(count=6)
        running.send_signal(how)
        cli.finish(running, expect=None)
        practice.clear_faults()
        practice.release()
        cli.eventually(
            lambda: {r["run_id"]: r["status"] for r in evaluation("runs", "--json").json}[run_id] != "running"
        )
        result = evaluation.resume(run_id)
    assert set(outcomes(result, "mine").values()) == {PASS}
    assert (model.calls, len(practice.bill())) == (6, 6)
    assert len(list(result.path.glob("trials/mine/1/s1/model-calls/*-reply.txt"))) == 2


def test_an_interrupted_agent_that_draws_lots_for_its_requests_buys_nothing_again_and_is_not_blamed(
    evaluation,
):
    practice = evaluation.practice
    practice.fault(action="hold")
    evaluation.write(1, {"mine": painter("rewords")}, outputs={"picture": {"file": "one.png"}})
    running = evaluation.start("eval", "pictures.yaml", "--budget", 50)
    run_id = cli.run_id_of(running)
    practice.wait_for(count=1)
    running.send_signal(signal.SIGINT)
    cli.finish(running, expect=3)
    practice.clear_faults()
    practice.release()
    result = evaluation.resume(run_id, expect=3)
    assert outcomes(result, "mine") == {"s1": ("invalid", "reworded_after_restart", "harness")}
    assert len(practice.bill()) == 1


def test_a_change_to_what_lies_beside_an_agents_script_makes_it_another_agent(evaluation):
    folder = evaluation.root / "bot"
    folder.mkdir()
    (folder / "painter.py").write_text((evaluation.root / "painter.py").read_text())
    (folder / "config.json").write_text('{"candidates": 2}')
    evaluation.write(1, {"mine": {"command": ["$PYTHON", "bot/painter.py", "one_shot"]}})
    evaluation.env["OPENAI_API_KEY"] = "sk-wrong-0123456789abcdef"
    run_id = cli.run_id_of(running := evaluation.start("eval", "pictures.yaml", "--budget", 1))
    cli.finish(running, expect=3)
    (folder / "config.json").write_text('{"candidates": 3}')
    assert "bot/config.json" in evaluation("resume", run_id, expect=2).stderr


def test_a_small_budget_buys_as_many_pictures_of_a_media_model_as_it_can(evaluation):
    evaluation.write(12, {"model": GENERATE})
    result = evaluation.run(budget="0.09", expect=3)
    assert Counter(code for _, code, _ in outcomes(result, "model").values()) == {None: 2, "run_budget": 10}


def test_a_budget_that_is_too_small_ends_between_samples_and_the_rest_can_be_run(evaluation):
    evaluation.write(10, {"one": GENERATE, "other": GENERATE | {"params": {"size": "128x128"}}})
    result = evaluation.run(budget="0.45", expect=3)
    for agent in ("one", "other"):
        assert (
            list(outcomes(result, agent).values()) == [PASS] * 5 + [("invalid", "run_budget", "harness")] * 5
        )
        assert agent_row(result, agent)["refusals"] == {}
    assert billed(evaluation.practice) == Decimal("0.40")
    assert "on a budget of their own" in evaluation("rerun-failed", result.run_id, expect=2).stderr
    rest = Result(evaluation("rerun-failed", result.run_id, "--budget", 1, "--json").json)
    assert list(outcomes(rest, "one")) == ["s6", "s7", "s8", "s9", "s10"]
    assert billed(evaluation.practice) == Decimal("0.80")


def test_trials_run_at_once_up_to_the_concurrency(evaluation):
    evaluation.practice.fault(action="hold")
    evaluation.write(30, {"model": GENERATE})
    running = evaluation.start("eval", "pictures.yaml", "--budget", 5, "--json")
    evaluation.practice.wait_for(count=20)
    assert len(evaluation("ledger", "list", "--json", "--run", cli.run_id_of(running)).json) == 20
    evaluation.practice.clear_faults()
    evaluation.practice.release()
    assert cli.finish(running).json["concurrency"] == 20


def test_a_free_rate_limit_fails_no_trial(evaluation):
    evaluation.practice.fault(action="limit", at_once=2)
    evaluation.practice.fault(action="delay", seconds=0.1)
    evaluation.write(12, {"model": GENERATE}, concurrency=6, trial_budget=1)
    result = evaluation.run()
    assert len(evaluation.practice.requests("create")) > 12
    assert (result.summary["counts"]["pass"], billed(evaluation.practice)) == (12, Decimal("0.48"))


def test_identical_rows_and_repetitions_are_each_bought(evaluation):
    evaluation.write(1, {"model": GENERATE}, dataset=[evaluation.prompt(1)] * 2, id=None)
    result = evaluation.run("--repeat", 2)
    assert result.summary["counts"]["pass"] == len(evaluation.practice.bill()) == 4


def test_an_agent_gets_its_sample_as_text_and_sees_neither_the_dataset_nor_the_checks(evaluation):
    need("bwrap")
    folder = evaluation.root / "evals"
    folder.mkdir()
    (evaluation.root / "counterfoil.yaml").write_text("isolation: sandbox\n")
    (evaluation.root / "secret.txt").write_text("Not for agents.")
    (evaluation.root / "painter.py").rename(folder / "painter.py")
    (folder / "rows.csv").write_text("Ask;Code;File\n$(id) {{x}};007;../secret.txt\n")
    content = {
        "dataset": "rows.csv",
        "prompt": "Say {{Ask}}",
        "agents": {"mine": painter("tells", "{{Code}}", "{{File}}", "--={{prompt}}")},
        "checks": [{"file": {"matches": "007"}}],
    }
    (folder / "tell.yaml").write_text(yaml.safe_dump(content))
    result = Result(evaluation("eval", "evals/tell.yaml", "--budget", 0, "--json").json)
    assert json.loads(next(result.path.glob("trials/mine/1/*/delivered/answer.md")).read_text()) == {
        "prompt": "Say $(id) {{x}}",
        "arguments": ["007", "../secret.txt", "--=Say $(id) {{x}}"],
        "beside": ["painter.py"],
    }


def test_a_judged_check_waits_for_a_person_and_the_same_bytes_can_be_right_for_another_sample(evaluation):
    checks = [{"judged": "It answers {{Name}}."}]
    evaluation.write(2, {"mine": painter("idles")}, outputs={}, checks=checks, concurrency=1)
    result = evaluation.run(expect=3)
    first, second = (each["review_id"] for each in result.summary["waiting_reviews"])
    assert "It answers s1." in evaluation("review", "show", first).stdout
    evaluation("review", "reject", first, "--reason", "It does not.", expect=None)
    evaluation("review", "approve", second, "--covered", "text_read", expect=None)
    judged = Result(evaluation("report", result.run_id, "--json").json)
    assert Counter(each[0] for each in outcomes(judged, "mine").values()) == {"fail": 1, "pass": 1}
    listed = {each["run_id"]: each["counts"] for each in evaluation("runs", "--json").json}
    assert listed[result.run_id] == judged.summary["counts"]
    later = evaluation.run("--limit", 1, expect=3)
    assert "Nothing is left" in evaluation("rerun-failed", later.run_id, "--budget", 1).stdout
    assert outcomes(later, "mine")["s1"][:2] == ("invalid", "review_pending")


def test_a_run_is_judged_again_by_changed_checks_and_compared_with_another(evaluation):
    evaluation.write(2, {"model": GENERATE}, checks=[{"media": {"width": 256}}])
    first, second = evaluation.run(), evaluation.run("--concurrency", 1, budget=7)
    assert evaluation("compare", first.run_id, second.run_id, "--json", expect=None).json["comparable"]
    evaluation.write(2, {"model": GENERATE}, checks=[{"media": {"width": 4000}}])
    judged = Result(evaluation("rejudge", first.run_id, "--suite", "pictures.yaml", "--json", expect=1).json)
    assert judged.summary["counts"]["fail"] == 2
    assert len(evaluation.practice.bill()) == 4


def test_what_cannot_be_bought_is_an_error_before_anything_is(evaluation):
    unpriced, retired = (GENERATE | {"generate": model} for model in ("dall-e-3", "gpt-image-1"))
    evaluation.write(2, {"priced": GENERATE, "unpriced": unpriced, "retired": retired})
    refused = evaluation("eval", "pictures.yaml", "--budget", 5, expect=2)
    assert (
        "pictures.yaml:9: agents.unpriced: openai has no price for the image model 'dall-e-3'"
        in refused.stderr
    )
    assert evaluation("validate", "pictures.yaml", expect=2).stderr == refused.stderr
    assert "--budget 5" in evaluation("eval", "pictures.yaml", "--agent", "priced", expect=2).stderr
    keys, evaluation.env = evaluation.env, {}
    planned = evaluation("eval", "pictures.yaml", "--agent", "priced", "--dry-run", "--json")
    assert (planned.json["greatest_cost"], len(planned.json["trials"])) == ("0.08", 2)
    evaluation.env = keys
    stopped = evaluation(
        "eval", "pictures.yaml", "--agent", "priced", "--budget", 5, "--reuse", "none", expect=2
    )
    for said in (planned.stderr, stopped.stderr):
        assert "openai retired gpt-image-1 on " in said
    assert evaluation.practice.requests("create") == []


def test_the_greatest_cost_counts_each_samples_own_input(evaluation):
    for name, side in (("small.png", 64), ("large.png", 2048)):
        Image.new("RGB", (side, side)).save(evaluation.root / name)
    model = "fal-ai/flux/dev/image-to-image"
    price = {"model": model, "kind": "image", "each": "0.025", "unit": "megapixel"}
    evaluation.write(
        0,
        {"model": {"generate": model, "provider": "fal"}},
        dataset=[{"Name": name, "Prompt": "Brighter", "Photo": f"{name}.png"} for name in ("small", "large")],
        inputs={"photo": "{{Photo}}"},
        providers={"fal": {"upstream": evaluation.practice.url, "prices": [price]}},
    )
    assert evaluation("eval", "pictures.yaml", "--dry-run", "--json").json["greatest_cost"] == "0.125"


def test_speech_is_bought_decoded_and_measured(evaluation):
    def write(measures, **params):
        evaluation.write(
            1,
            {"speaker": {"generate": "eleven_v4", "provider": "elevenlabs", "params": params}},
            providers={"elevenlabs": {"upstream": evaluation.practice.url, "key_env": "OPENAI_API_KEY"}},
            outputs={"speech": {"kind": "audio"}},
            checks=[{"media": measures}],
        )

    write({"min_seconds": 0.5})
    assert "params: {voice_id: ...}" in evaluation("eval", "pictures.yaml", "--budget", 5, expect=2).stderr
    write({"width": 256}, voice_id="v1")
    assert "which has no `width`" in evaluation("eval", "pictures.yaml", "--budget", 5, expect=2).stderr

    write({"min_seconds": 0.5, "max_seconds": 20}, voice_id="v1")
    result = evaluation.run()
    assert set(outcomes(result, "speaker").values()) == {PASS}
    assert Decimal(agent_row(result, "speaker")["charged"]) == billed(evaluation.practice) > 0
    assert any("<audio" in page.read_text() for page in result.path.rglob("*.html"))


def test_the_greatest_cost_counts_each_samples_own_prompt(evaluation):
    evaluation.write(
        2,
        {"speaker": {"generate": "eleven_v4", "provider": "elevenlabs", "params": {"voice_id": "v1"}}},
        providers={"elevenlabs": {"upstream": evaluation.practice.url, "key_env": "OPENAI_API_KEY"}},
        outputs={"speech": {"kind": "audio"}},
    )
    (evaluation.root / "prompts.csv").write_text(f"Name,Prompt\ns1,Hi.\ns2,{'a' * 997}\n")
    assert evaluation("eval", "pictures.yaml", "--dry-run", "--json").json["greatest_cost"] == "0.08"
