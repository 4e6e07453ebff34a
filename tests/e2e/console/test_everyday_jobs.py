"""What a team does in the console after an evaluation, in one home that has a little of everything."""

import json
import re
import shutil
import signal
import sys
from decimal import Decimal
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect

from counterfoil import Client
from counterfoil.serving.auth.console_tokens import ConsoleRole, Tokens
from tests.e2e.console.site import RUNS, Site
from tests.support import cli
from tests.support.evaluations import GENERATE, Evaluation, painter, providers_at

LONG_NAME = "the-agent-that-describes-a-sketch-before-it-paints-anything"
SHEET = """Name,Prompt,Category
owl,An owl at dusk,Animals
fox,A fox in snow,animals
tram,A tram in the rain,Vehicles
kite,A <b>kite</b> over dunes,Vehicles
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    root = tmp_path_factory.mktemp("everyday")
    running = Site(Evaluation(root, provider, root / "home"))
    yield running
    running.stop()


@pytest.fixture(scope="module")
def shoot(site):
    """`quick` fails on the fox, and no receipt comes for its tram. The other agent passes all four."""
    project = site.project
    project.write(0, {"quick": painter("one_shot"), LONG_NAME: painter("words_its_requests")})
    (project.root / "prompts.csv").write_text(SHEET)
    project.practice.fault(action="refuse", status=400, body_contains='"A fox in snow')
    project.practice.fault(action="drop", body_contains='"A tram in the rain')
    run = project.run("--min-pass-rate", 0.8, expect=1)
    (unknown,) = (each for each in project("ledger", "list", "--json").json if each["state"] == "UNKNOWN")
    return SimpleNamespace(run=run, id=run.run_id, url=f"/runs/{run.run_id}", unknown=unknown["id"])


def shown_prompts(page):
    return page.locator(".asked").all_inner_texts()


def test_a_gallery_shows_prompts_and_thumbnails_and_is_filtered(site, shoot, visit):
    page, fetched = visit(site.token), []
    page.on("request", lambda request: request.resource_type == "image" and fetched.append(request.url))
    page.goto(shoot.url)
    assert shown_prompts(page)[3] == "A <b>kite</b> over dunes"
    expect(page.locator(".board img").first).to_have_js_property("naturalWidth", 256)
    assert page.locator(".board img").count() == 6
    assert not any("/files/" in url for url in fetched)
    expect(page.locator(".gate")).to_contain_text("Gate: fail")

    def filtered(**choices):
        page.goto(shoot.url)
        for label, value in choices.items():
            field = page.get_by_label(label.replace("_", " "), exact=True)
            if value is True:
                field.check()
            else:
                field.select_option(value)
        page.get_by_role("button", name="Filter").click()
        page.wait_for_url("**/*?q=*")
        return [prompt.split()[1] for prompt in shown_prompts(page)]

    assert filtered(Agents_disagree=True) == ["fox"]
    assert filtered(Verdict="unpassed") == ["fox", "tram"]
    assert filtered(Verdict="unpassed", Whose_verdict=LONG_NAME) == []
    page.goto(f"{shoot.url}?q=DUNES")
    assert len(shown_prompts(page)) == 1

    page.goto(shoot.url)
    page.get_by_role("link", name="Category").click()
    rates = page.get_by_role("table", name="Pass rates by Category").locator("tbody td")
    expect(rates).to_have_text(["1/2 (50%)", "2/2 (100%)", "1/2 (50%) 1 invalid", "2/2 (100%)"])
    printed = site.project("report", shoot.id, "--by", "category").stdout
    assert re.findall(r"\d/\d \(\d+%\)", printed) == [each[:10].rstrip() for each in rates.all_inner_texts()]
    page.get_by_role("link", name="Animals").click()
    expect(page.locator(".asked")).to_have_text(["An owl at dusk", "A fox in snow"])
    assert "Did you mean" in site.project("report", shoot.id, "--by", "Catgory", expect=2).stderr


def test_one_long_name_pushes_no_figure_off_a_phone(site, shoot, visit):
    page = visit(site.token, width=390)
    trial = shoot.run.trial(LONG_NAME, "owl")["trial_id"]
    figures = "[...document.querySelectorAll('.sum, .figures dd, .verdict')]"
    beyond = f"{figures}.filter(each => each.getBoundingClientRect().right > 390).map(each => each.innerText)"
    for url in (
        "/runs",
        f"{shoot.url}?column=Category",
        f"{shoot.url}/trials/{trial}",
        "/ledger",
        "/ledger/submissions",
        "/cases/owl",
        "/compare",
    ):
        assert page.goto(url).ok
        expect(page.locator(".loading")).to_have_count(0)
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(beyond)) == (390, []), (
            url
        )


def test_compare_starts_with_two_different_sides(site, shoot, visit):
    page = visit(site.token)
    for url in ("/compare", f"/compare?a={shoot.id}"):
        page.goto(url)
        assert page.get_by_label("Baseline").input_value() != page.get_by_label("Candidate").input_value()
    expect(page.locator("[data-load]")).to_contain_text("Pass rate")
    assert not re.search("--json|Not in the baseline", page.locator("main").inner_text())


def test_a_live_refresh_keeps_a_half_filled_form_wherever_it_moves(site, shoot, visit):
    page = visit(site.token)
    page.goto(f"/ledger/submissions/{shoot.unknown}")
    expect(page.get_by_text("openai has no list in which to look it up")).to_be_visible()
    expect(page.get_by_role("button", name="Look it up")).to_have_count(0)
    page.get_by_text("It was billed.").click()
    billed = page.locator("details[open]")
    billed.get_by_label("Evidence").set_input_files(
        {"name": "bill.csv", "mimeType": "text/csv", "buffer": b"1"}
    )
    billed.get_by_label("Reason").press_sequentially("On the bill of")

    def with_news_above_and_below(route):
        fresh = (
            route.fetch()
            .text()
            .replace('<div class="split">\n  <div>', '<div class="split">\n  <div><p>News</p>')
        )
        route.fulfill(body=fresh.replace("<h3>History", "<h3>Newer history"), content_type="text/html")

    page.route(page.url, with_news_above_and_below)
    expect(page.get_by_text("News", exact=True)).to_be_visible()
    page.keyboard.type(" January")
    expect(billed.get_by_label("Reason")).to_have_value("On the bill of January")
    assert billed.get_by_label("Evidence").evaluate("field => field.files[0].name") == "bill.csv"
    page.unroute_all(behavior="ignoreErrors")


def test_an_interrupted_trial_says_so_and_shows_what_it_has_bought(site, visit):
    project = site.project
    other = Evaluation(project.root / "stopped", project.practice, project.home)
    other.write(1, {"slow": painter("words_its_requests")})
    project.practice.fault(action="hold", body_contains="painting: ", times=1)
    running = other.start("eval", "pictures.yaml", "--budget", 1)
    page = visit(site.token)
    page.goto(f"/runs/{cli.run_id_of(running)}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("running")
    expect(page.locator(".board img")).to_have_count(1)

    running.send_signal(signal.SIGINT)
    expect(page.locator(".cell .verdict")).to_have_text("interrupted")
    page.locator(".cell").click()
    expect(page.locator(".moments")).to_contain_text("interrupted")
    assert "under way" not in page.locator("main").inner_text()
    project.practice.release()
    cli.finish(running, expect=None)


def test_a_reviewer_goes_past_the_fiftieth_review_and_loses_no_note_to_a_new_sign_in(site, visit):
    other = Evaluation(site.project.root / "queue", site.project.practice, site.project.home)
    other.write(52, {"model": GENERATE}, checks=[{"judged": "It is sharp."}])
    run = other.run(expect=3)
    token = Tokens(other.home / "tokens").create("vera", ConsoleRole.REVIEWER)
    page = visit(token)
    expect(page.locator("tbody tr").first).to_contain_text("Its run has ended")
    fiftieth = page.locator("tbody a").nth(49).get_attribute("href")
    page.keyboard.press("]")
    expect(page.locator("tbody tr")).to_have_count(2)
    following = page.locator("tbody a").first.get_attribute("href")
    page.wait_for_load_state()
    page.keyboard.press("[")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.wait_for_load_state()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.goto(fiftieth)
    page.keyboard.press("n")
    page.wait_for_url(f"**{following}")
    page.get_by_role("checkbox").check()
    page.get_by_label("Note").fill("Blurred.\nThe left half most of all.")
    page.context.clear_cookies()
    page.get_by_role("button", name="Reject").click()
    page.get_by_role("link", name="Load it again.").click()
    page.get_by_label("Your token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_label("Note")).to_have_value("Blurred.\nThe left half most of all.")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_contain_text("You rejected")

    for name in ("report.html", "report.md", "report_detail.txt", "report.json", "junit.xml"):
        report = (run.path / "judgments/2" / name).read_text()
        assert ("The left half most of all." in report, "\\r" in report) == (True, False), name


def test_a_cases_history_is_of_one_suite_and_has_dates(site, shoot, visit):
    other = Evaluation(site.project.root / "namesake", site.project.practice, site.project.home)
    other.write(0, {"model": GENERATE})
    (other.root / "prompts.csv").write_text("Name,Prompt\nowl,Another owl\n")
    (other.root / "pictures.yaml").rename(other.root / "birds.yaml")
    other("eval", "birds.yaml", "--budget", 1)
    page = visit(site.token)
    page.goto(shoot.url)
    page.get_by_role("link", name="owl", exact=True).click()
    expect(page.locator("tbody tr")).to_have_text([re.compile(rf"{shoot.id}\s+\d{{4}}-\d\d-\d\d")] * 2)
    page.get_by_role("link", name="birds.yaml").click()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_line_of_a_bill_leads_to_its_picture_and_prompt(site, shoot, visit):
    billed = next(each for each in site.project.practice.bill() if each["prompt"] == "An owl at dusk")
    for width in (1280, 390):
        page = visit(site.token, width)
        page.keyboard.press("/")
        page.keyboard.insert_text(f'2026-01-05 10:00:00,"{billed["task_id"]}",{billed["model"]},$0.04')
        page.keyboard.press("Enter")
        expect(page.locator(".said")).to_have_text("An owl at dusk")
        expect(page.get_by_alt_text("Output")).to_have_js_property("naturalWidth", 256)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert (
        download.value.path().read_bytes()
        == next(shoot.run.path.glob("trials/quick/1/owl/outputs/*")).read_bytes()
    )
    history = page.locator(".moments").inner_text()
    assert (bool(re.search(r"\d{4}-\d\d-\d\d", history)), "_" in history) == (True, False)


@pytest.mark.parametrize(
    ("sought", "rows"), [("OWL AT", 1), ("gpt-4o", 8), (LONG_NAME[:20], 16), ("no such thing", 0)]
)
def test_spending_is_found_by_a_piece_of_its_prompt_model_or_agent(site, shoot, sought, rows):
    found = site.api.get("/ledger/submissions", params={"q": sought, "run": shoot.id}).text
    assert found.count('<th scope="row">') == rows


CHAT = """
import json, os, urllib.error, urllib.request
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
for words, most in (("Answer this", 50), ("Lose this", 50), ("Too dear", 16000)):
    body = {"model": "gpt-4o", "max_tokens": most, "messages": [{"role": "user", "content": words}]}
    url = "https://api.openai.com/v1/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        urllib.request.urlopen(request).read()
    except OSError:
        pass
"""


def figures(page, url):
    page.goto(url)
    expect(page.locator(".loading")).to_have_count(0)
    names, values = (page.locator(f".figures {tag}").all_text_contents() for tag in ("dt", "dd"))
    return {name.lower(): Decimal(value.split()[0]) for name, value in zip(names, values, strict=True)}


def test_every_page_and_command_has_the_same_money_and_verdicts(site, shoot, visit):
    """After a guard job with model calls, two settlements and a second judgment."""
    project, page = site.project, visit(site.token)
    project.practice.fault(on="model", action="drop", body_contains="Lose this")
    (project.root / "chat").mkdir()
    (project.root / "chat/counterfoil.yaml").write_text(
        json.dumps({"providers": providers_at(project.practice.url)})
    )
    guard = [
        "guard",
        "--home",
        project.home,
        "--budget",
        "0.05",
        "--job",
        "chat",
        "--",
        sys.executable,
        "-c",
        CHAT,
    ]
    cli.counterfoil(*guard, cwd=project.root / "chat", env=project.env, expect=None)

    def settle(amount):
        page.get_by_text("It was billed.").click()
        billed = page.locator("details[open]")
        billed.get_by_label("Amount billed").fill(amount)
        billed.get_by_label("Evidence").set_input_files(
            {"name": "bill", "mimeType": "text/csv", "buffer": b"1"}
        )
        billed.get_by_role("checkbox").check()
        billed.get_by_role("button", name="Record the charge").click()
        expect(page.get_by_role("status")).to_contain_text("Recorded")

    page.goto("/ledger")
    page.get_by_role("link", name="chat", exact=True).click()
    expect(page.locator(".rows")).to_contain_text("Refused")
    page.get_by_role("row").filter(has_text="held").get_by_role("link").click()
    settle("0.0003")
    page.goto(f"/ledger/submissions/{shoot.unknown}")
    settle("0.07")
    stricter = project.root / "stricter"
    shutil.copytree(
        project.root,
        stricter,
        ignore=shutil.ignore_patterns("home", "stopped", "queue", "namesake", "stricter"),
    )
    evaluation = yaml.safe_load((stricter / "pictures.yaml").read_text())
    (stricter / "prompts.csv").write_text(SHEET)
    (stricter / "pictures.yaml").write_text(
        yaml.safe_dump(evaluation | {"checks": [{"media": {"width": 512}}]})
    )
    project("rejudge", shoot.id, "--suite", stricter / "pictures.yaml", expect=1)
    # The console must not fall back on the first judgment when it writes the folder again.
    shutil.rmtree(shoot.run.path)

    records = project("ledger", "list", "--json", "--all").json
    own = [each for each in records if each["run_id"] == shoot.id]

    def money(rows):
        return {
            "charged": sum(Decimal(each["charge"] or 0) for each in rows),
            "held": sum(Decimal(each["held"]) for each in rows),
        }

    def as_money(found):
        return {name: Decimal(found[name]) for name in ("charged", "held")}

    assert "0.07" in [each["charge"] for each in own]
    on_page = figures(page, shoot.url)
    verdicts = {name: on_page[name] for name in ("pass", "fail", "invalid")}
    assert verdicts["pass"] < shoot.run.summary["counts"]["pass"]
    assert on_page == figures(page, f"{shoot.url}/report") == verdicts | money(own)
    report, detail = project("report", shoot.id, "--json").json, site.api.get(f"{RUNS}/{shoot.id}").json()
    listed = next(each for each in project("runs", "--json").json if each["run_id"] == shoot.id)
    assert report["judgment"] == 2
    for found in (report, detail, detail["summary"], listed):
        assert (as_money(found["money"]), found["counts"]) == (money(own), found["counts"] | verdicts)
    page.goto("/runs")
    expect(page.get_by_role("row").filter(has_text=shoot.id)).to_contain_text(
        re.compile(rf"{verdicts['fail']} fail.*{report['money']['charged']}", re.DOTALL)
    )

    page.goto(shoot.url)
    headings = page.locator(".board thead th").all_inner_texts()
    page.goto(f"/compare?a={shoot.id}")
    expect(page.locator("[data-label=Charged]")).to_have_text(
        [each["charged"] for each in report["participants"]]
    )
    for agent, heading in zip(report["participants"], headings, strict=True):
        assert as_money(agent) == money([each for each in own if each["agent_id"] == agent["agent_id"]])
        assert f"{agent['passed']} of 4 pass · {agent['charged']}" in heading
    tram = next(each for each in report["trials"] if (each["agent_id"], each["case_id"]) == ("quick", "tram"))
    assert (
        figures(page, f"{shoot.url}/trials/{tram['trial_id']}")["charged"]
        == Decimal(tram["charged"])
        == Decimal("0.07")
    )

    job = money([each for each in records if each["run_id"] == "chat"])
    assert job["charged"] > Decimal("0.0003")
    assert as_money(figures(page, "/ledger/jobs/chat")) == job
    assert figures(page, "/ledger") == figures(page, "/ledger/totals?by=model") == money(records)
    for rows in (project("ledger", "summary", "--json").json, Client(home=project.home).ledger.balances()):
        assert {name: sum(Decimal(each[name]) for each in rows) for name in ("charged", "held")} == money(
            records
        )
    assert project("inspect", shoot.id, "--json").json["ok"]
