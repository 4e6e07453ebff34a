"""Budgets, prices, repeats and freezes, as a guarded program meets them."""

import hashlib
import json
import re
from decimal import Decimal

from scripts.local_servers import Practice
from tests.e2e.guard.project import KEY, configure, curl, fresh, replies_of, report_of
from tests.support.cli import counterfoil, finish


def codes(finished):
    return [reply.get("code", "bought").removeprefix("counterfoil_") for reply in replies_of(finished)]


def test_it_says_what_it_guards_and_what_was_bought_and_where_the_output_is(project, tmp_path):
    fetch = 'sed \'s/.*"url": *"\\([^"]*\\)".*/\\1/\' | xargs curl -sS | cksum'
    done = project.guard(f"{curl(fresh())} | {fetch}", budget="1")

    assert "Guarding ark, dashscope, fal, openai, replicate, with a budget of 1.00 USD." in done.stderr
    assert re.search(r"fal/image +fal-ai/flux/dev +succeeded +1 +0.04", done.stderr)
    assert "Charged 0.04 USD, held 0.00. 0.96 left of the budget of 1.00." in done.stderr
    advice = re.search(r"Outputs: counterfoil (.+)", done.stderr)[1].replace("DIR", str(tmp_path))
    counterfoil(*advice.split(), cwd=project.folder)
    (stored,) = [file.read_bytes() for file in tmp_path.glob("*.png")]
    assert (stored[1:4], len(stored)) == (b"PNG", int(done.stdout.split()[1]))
    assert "Saw no purchase" not in done.stderr


def test_parallel_calls_cannot_overshoot_the_budget_or_flood_the_terminal(project, provider):
    provider.fault(action="delay", seconds=0.2)
    done = project.guard(" & ".join(curl(fresh()) for _ in range(24)) + " & wait", budget="0.22")

    assert len(provider.bill()) == 5
    assert done.stdout.count("the budget is 0.22") == 19 * 3
    assert done.stderr.count("Refused: this call may cost 0.04 USD") == 1
    assert "19 over the budget" in done.stderr


def test_a_call_above_the_cap_on_one_call_is_refused_with_the_option_that_raises_it(project, provider):
    done = project.guard(
        f"{curl(fresh(), num_images=3)}; {curl(fresh(), num_images=2)}", "--per-call", "0.10"
    )

    assert codes(done) == ["over_call_cap", "bought"]
    assert "--per-call 0.12" in done.stderr
    assert [line["units"] for line in provider.bill()] == [2]


def test_the_given_price_is_only_for_what_has_none_configured(project, provider, tmp_path):
    # Nothing in this model's name says that it makes videos.
    prices = [{"model": "acme/motion", "kind": "video", "each": "0.50"}]
    configure(tmp_path, {"fal": {"profile": "fal", "upstream": provider.url, "prices": prices}})

    done = project.guard(
        f"{curl(fresh(), 'https://fal.run/acme/motion')}; {curl(fresh())}", "--json", cwd=tmp_path
    )

    rows = report_of(done)["submissions"]
    assert [(row["kind"], row["hold"]) for row in rows] == [("video", "0.50"), ("image", "0.04")]


def test_with_no_price_it_says_so_first_and_nothing_is_bought(project, provider, tmp_path):
    # List prices are in USD.
    configure(tmp_path, {"fal": {"upstream": provider.url}}, currency="EUR")
    done = project.guard(curl(fresh()), price=None, cwd=tmp_path)

    assert done.stderr.index("No price is set") < done.stderr.index("Refused: fal has no price")
    assert (codes(done), provider.bill()) == (["no_price"], [])


def test_model_calls_need_no_price_and_count_in_the_statement(project, provider):
    done = project.guard(f"{chat()}; {chat()}", price=None)

    charged = re.search(r"openai/text +gpt-4o-mini +answered +2 +(\S+)", done.stderr)[1]
    assert float(charged) > 0
    assert f"Charged {charged} USD, held 0.00. {5 - Decimal(charged)} left" in done.stderr
    assert len(provider.model_calls()) == 2


def chat(**fields):
    asked = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50}
    headers = """-H 'Content-Type: application/json' -H "Authorization: Bearer $OPENAI_API_KEY\""""
    return f"curl -sS https://api.openai.com/v1/chat/completions {headers} -d '{json.dumps(asked | fields)}'"


def test_it_waits_for_the_usage_of_a_model_call_that_the_command_left(project, provider):
    provider.fault(on="model", action="hold")
    talk = project.talk(f"{chat()} >/dev/null & read _; kill $!")
    provider.wait_for("model")
    talk.send()
    assert any("Waiting for the usage of 1 model call" in line for line in talk.process.stderr)
    provider.release()
    assert re.search(r"answered +1 +0.*held 0.00\.", talk.process.stderr.read(), re.DOTALL)


def test_a_model_call_with_no_usage_is_settled_by_the_command_that_the_statement_gives(project, provider):
    provider.fault(on="model", action="drop")
    done = project.guard(f"{chat()}; {chat(web_search_options={})}")
    assert "1 with a paid tool or feature that cannot be metered" in done.stderr
    advice = re.search(r"counterfoil (ledger resolve .+)", done.stderr)[1]
    (project.folder / "FILE").write_text("The bill")

    settled = counterfoil(*advice.replace("AMOUNT", "0.002").split(), "--json", cwd=project.folder).json

    assert (settled["charge"], settled["held"]) == ("0.002", "0.00")


def test_a_repeat_is_bought_and_a_marked_retry_is_not(project, provider):
    line = curl(fresh())
    done = project.guard("; ".join([line] * 4 + [f"{line} -H 'x-stainless-retry-count: 1'"]))

    urls = [reply["images"][0]["url"] for reply in replies_of(done)]
    assert len(set(urls)) == len(provider.bill()) == 4
    assert urls[4] == urls[3]
    assert "1 retried request answered from the ledger" in done.stderr


def test_replay_takes_every_identical_request_for_a_retry(project, provider):
    done = project.guard("; ".join([curl(fresh())] * 3), "--repeats", "replay")

    first, *rest = replies_of(done)
    assert (rest, len(provider.bill())) == ([first, first], 1)


def test_an_unknown_outlives_its_command_and_three_in_a_row_freeze_the_channel(own_project, provider):
    lost = curl(fresh("lost"))
    provider.fault(action="drop", body_contains="lost")

    first = own_project.guard(f"{lost}; {curl(fresh())}", "--job", "one")
    second = own_project.guard("; ".join([lost, *(curl(fresh("lost")) for _ in range(3))]))
    third = own_project.guard(curl(fresh()), budget="100")

    assert codes(first) == ["outcome_unknown", "bought"]
    assert f"  counterfoil ledger reconcile {own_project.submissions('one')[0].id}\n" in first.stderr
    assert "Charged 0.04 USD, held 0.04." in first.stderr
    assert codes(second) == ["repeats_unknown", *["outcome_unknown"] * 3]
    assert codes(third) == ["channel_frozen"]
    assert "Go on with: counterfoil ledger unfreeze" in third.stderr
    assert len(provider.bill()) == 5


def test_the_strict_rule_freezes_at_one_unknown_and_a_billing_error_freezes_any_job(own_project, provider):
    provider.fault(action="drop", body_contains="lost")
    provider.fault(action="refuse", status=402, body_contains="unpaid")
    video = "https://fal.run/acme/video"

    strict = own_project.guard(f"{curl(fresh('lost'))}; {curl(fresh())}", "--freeze", "channel")
    usual = own_project.guard(
        f"{curl(fresh('unpaid'), video)}; {curl(fresh(), video)}", "--price", "video=0.35"
    )

    assert codes(strict) == ["outcome_unknown", "channel_frozen"]
    assert codes(usual)[1] == "channel_frozen"
    assert len(provider.requests("create")) == 2


def test_two_commands_in_one_home_never_use_each_others_key_or_upstream(project, provider, tmp_path):
    other_key, prompt = "sk-other-9876543210", fresh()
    line = curl(prompt, "https://queue.fal.run/fal-ai/flux/dev")
    script = f"echo {{}}; while read -r order; do {line}; done"
    with Practice(key=other_key) as other:
        configure(tmp_path, {"fal": {"profile": "fal", "upstream": other.url}})
        talks = [project.talk(script), project.talk(script, cwd=tmp_path, env={"FAL_KEY": other_key})]
        assert [talk.hear() for talk in talks] == [{}, {}]
        tasks = [talk.ask()["request_id"] for talk in talks * 3]
        for talk in talks:
            finish(talk.process)

        for shop, key, own in ((provider, KEY, tasks[0::2]), (other, other_key, tasks[1::2])):
            assert [line["task_id"] for line in shop.bill()] == own
            used = {each["key_sha256"] for each in shop.requests() if each["on"] != "download"}
            assert used == {hashlib.sha256(key.encode()).hexdigest()}
