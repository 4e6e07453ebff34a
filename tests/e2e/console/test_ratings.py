"""Ratings by a model and by people, a run that is reviewed again, and spot checks of the model."""

import json
import re
import shutil

import pytest
import yaml
from playwright.sync_api import expect

from counterfoil import Client
from tests.e2e.console.site import Site
from tests.support.evaluations import GENERATE, Evaluation, painter, providers_at
from tests.support.model_servers import MODEL_KEY, ScriptedModel
from tests.support.projects import Result

APPEAL = {"rating": {"ask": "How much do you want it?", "scale": 5}}
WHOLE = {"judged": "It is whole."}
SCROLLS_SIDEWAYS = """[...document.querySelectorAll("html, .scroll")]
  .filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText.slice(0, 40))"""
EYES = {"eyes": {"model": "critic", "provider": "lab", "perceives": ["image_seen"]}}


class Critic(ScriptedModel):
    """It finds all met but what is said to be blue, and gives every rating a 4."""

    def __init__(self):
        super().__init__(critic=None)
        self.asked = []

    def _next_step(self, body):
        instructions = body["messages"][0]["content"]
        criteria = json.JSONDecoder().raw_decode(instructions[instructions.index("{") :])[0]
        self.asked += [text.partition(" (from")[0] for text in criteria.values()]
        is_rating = instructions.startswith("You rate")
        found = {
            name: {"rating": 4} if is_rating else {"met": "blue" not in text}
            for name, text in criteria.items()
        }
        return json.dumps({"criteria": found})


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    root = tmp_path_factory.mktemp("ratings")
    running = Site(Evaluation(root, provider, root / "home"))
    yield running
    running.stop()


def change(project, **fields):
    path = project.root / "pictures.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | fields))


def means(summary, name="rating"):
    found = (each for each in summary["ratings"] if each["name"] == name)
    return {
        each["agent_id"]: (each["mean"], each["model_labelled"], each["undelivered"], each["unknown"])
        for each in found
    }


def verdicts(summary, agent):
    return [each["verdict"] for each in summary["trials"] if each["agent_id"] == agent]


def test_a_run_is_rated_spot_checked_and_reviewed_again(site, visit, tmp_path):
    project = site.project
    project.env["MODEL_KEY"] = MODEL_KEY
    client = Client(home=project.home)

    def again(run, *options, expect):
        return project("review", "again", run, "--json", *options, expect=expect).json

    with Critic() as critic:
        agents = {"alone": GENERATE, "idle": painter("idles")}
        providers = providers_at(project.practice.url) | {"lab": critic.provider}
        project.write(2, agents, checks=[WHOLE, APPEAL], providers=providers, reviewers=EYES)
        run = project.run("--min-rating", "3.5", expect=1)
        assert means(run.summary) == {"alone": (4, 2, 0, 0), "idle": (1, 0, 2, 0)}
        assert [each["outcome"] for each in run.summary["gate"]["clauses"]] == ["pass", "fail"]
        assert [run.trial(agent, "s1")["ratings"] for agent in agents] == [{"rating": 4}, {"rating": None}]
        for name in ("report.txt", "report.md", "report.html", "junit.xml"):
            assert re.search(r"4\.00 of 5.*model-labelled", (run.path / name).read_text(), re.DOTALL), name
        replayed = project.run("--reuse", run.run_id, "--offline", "--agent", "alone", budget=0)
        assert (means(replayed.summary), len(critic.asked)) == ({"alone": (4, 2, 0, 0)}, 4)
        bought = len(project.practice.bill())

        page = visit(site.token)
        page.goto(f"/runs/{run.run_id}")
        expect(page.locator("thead")).to_contain_text("rating: 4.00 of 5 (95% interval")
        expect(page.locator("td[data-agent=alone]").first).to_contain_text("rating: 4 of 5 (model-labelled)")
        page.get_by_role("link", name="Models against people").click()
        page.get_by_label("Outputs in the sample").fill("1")
        page.get_by_role("button", name="Draw a sample").click()
        page.get_by_role("link", name="Answer").click()
        page.get_by_role("link", name="Review the oldest").click()
        for question, key in (("It is whole.", "1"), ("How much do you want it?", "2")):
            expect(page.locator("legend")).to_have_text(question)
            expect(page.locator(".coverage .done")).to_have_count(1)
            assert not re.search("alone|eyes|critic", page.content())
            page.keyboard.press(key)
            page.keyboard.press("Control+Enter")
        expect(page.locator("main")).to_contain_text("Nothing waits")
        page.goto(f"/runs/{run.run_id}/agreement")
        expect(page.locator("main")).to_contain_text("On judged, eyes (critic) agreed with people on 1 of 1")
        expect(page.locator("tbody")).to_contain_text(re.compile("rated 4.*rated 2", re.DOTALL))
        said = project("review", "agreement", run.run_id, "--json").json
        assert [(each["agreement"]["agreed"], each["mean_lean"]) for each in said["criteria"]] == [
            (1, None),
            (0, 2),
        ]
        assert not (run.path / "judgments").exists()

        critic.asked.clear()
        change(project, checks=[{"media": {"width": 256}}, {"judged": "It is blue."}, WHOLE, APPEAL])
        blue = again(run.run_id, expect=1)
        assert (critic.asked, verdicts(blue, "alone")) == (["It is blue."] * 2, ["fail"] * 2)
        assert 'not met: "It is blue."' in Result(blue).trial("alone", "s1")["reason"]
        assert float(blue["review_again"]["charged"]) == pytest.approx(
            float(blue["money"]["charged"]) - float(run.summary["money"]["charged"])
        )
        assert "The denominator has changed from 6 to 8 assertions" in " ".join(blue["notes"])
        page.goto(f"/runs/{run.run_id}")
        expect(page.locator(".notes")).to_contain_text(re.compile("judgment 2.*6 to 8 assertions", re.DOTALL))
        expect(page.locator(".headline")).to_contain_text("eval@localhost")
        page.goto("/ledger")
        expect(
            page.locator("th", has_text="pictures.yaml").get_by_role("link", name=run.run_id)
        ).to_be_visible()
        assert 'href="judgments/2/report.html"' in (run.path / "report.html").read_text()

        # From its folder, in another home, where it has no budget.
        elsewhere, home = shutil.copytree(replayed.path, tmp_path / "copy"), project.home
        change(project, checks=[WHOLE, APPEAL, {"judged": "It is sharp."}])
        project.home = tmp_path / "home"
        assert "--budget 1" in project("review", "again", elsewhere, expect=2).stderr
        sharp = again(elsewhere, "--budget", "1", expect=0)
        assert critic.asked[2:] == ["It is sharp."] * 2
        assert sharp["money"]["charged"] == sharp["review_again"]["charged"] != "0.00"
        project.home = home

    # With no reviewer left, people are asked, but not about what has failed and is not rated.
    strict = {"rating": APPEAL["rating"] | {"at_least": 3}}
    change(project, checks=[{"media": {"width": 512}}, WHOLE], reviewers={})
    assert again(run.run_id, expect=3)["review_again"]["waiting"] == 0
    change(project, checks=[{"media": {"width": 256}}, strict])
    asked = again(run.run_id, expect=1)
    assert (means(asked)["alone"], verdicts(asked, "alone")) == ((None, 0, 0, 2), ["invalid"] * 2)
    first, second = (each["id"] for each in client.reviews.list(run=run.run_id))
    assert "from 1 to 5" in project("review", "rate", first, "6", "--covered", "image_seen", expect=2).stderr
    project("review", "rate", first, "2", "--covered", "image_seen")
    phone = visit(site.token, width=390)
    phone.goto(f"/reviews/{second}")
    phone.locator(".piece img").scroll_into_view_if_needed()
    phone.get_by_label("5", exact=True).check()
    phone.get_by_role("button", name="Send").click()
    expect(phone.locator("main")).to_contain_text("Nothing waits")
    final = client.runs.load(run.run_id).summary()
    assert (means(final)["alone"], sorted(verdicts(final, "alone"))) == ((3.5, 0, 0, 0), ["fail", "pass"])
    phone.goto(f"/runs/{run.run_id}/trials/{run.trial('alone', 's1')['trial_id']}")
    expect(phone.locator(".assertions")).to_contain_text(re.compile("rating.*[25] of 5", re.DOTALL))

    phone.goto(f"/runs/{run.run_id}/report")
    expect(phone.locator(".grid tbody th").first).to_contain_text(project.prompt(1))
    assert phone.evaluate(SCROLLS_SIDEWAYS) == []

    assert "counterfoil review again" in project("compare", run.run_id, elsewhere, expect=2).stderr
    with Client(home=tmp_path / "home") as other:
        assert other.reviews.again(elsewhere, suite=project.root / "pictures.yaml").waiting == 2
        for review in other.reviews.list(run=replayed.run_id):
            other.reviews.rate(review["id"], 1, covered=["image_seen"])
    compared = client.runs.compare(run.run_id, elsewhere).records()[0]
    assert compared["ratings"]["rating"]["difference"] == -2.5
    assert len(project.practice.bill()) == bought
    assert [client.runs.inspect(each)["problems"] for each in (run.path, elsewhere)] == [[], []]

    change(project, prompt="Draw {{Prompt}}")
    assert "were given the old task" in project("review", "again", run.run_id, expect=2).stderr
    change(project, checks=[{"media": {"width": 512}}, WHOLE])
    failed = project.run("--agent", "alone", "--limit", 1, expect=1)
    assert (failed.summary["waiting_reviews"], client.reviews.list()) == ([], [])
