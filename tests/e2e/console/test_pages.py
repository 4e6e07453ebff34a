import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.cli import counterfoil

BUY = """
import json, os, urllib.request
body = json.dumps({"model": "gpt-image-2.6-flare", "prompt": "a cup", "n": 2, "size": "1024x1024"}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
urllib.request.urlopen(urllib.request.Request("https://api.openai.com/v1/images/generations", body, headers))
"""


def guard(site, name, prompt, expect=0):
    program = [sys.executable, "-c", BUY.replace("a cup", prompt)]
    flags = [*site.project.flags, "--budget", 1, "--job", name]
    counterfoil("guard", *flags, "--", *program, cwd=site.project.root, env=site.project.env, expect=expect)


@pytest.fixture(scope="module")
def job(site):
    guard(site, "海报", "a cup")
    return "/ledger/jobs/海报"


def trial_url(words, index):
    return f"/runs/{words['run_id']}/trials/{words['cases'][index]['trial_id']}"


def test_what_an_agent_made_never_runs_in_the_consoles_origin(site, words, visit):
    page = visit(site.token)
    page.goto(trial_url(words, 0))
    expect(page.locator(".said")).to_contain_text("Done. <script>")
    expect(page.locator("pre", has_text="产品")).to_contain_text(r"</script>\x1b[2J")
    assert page.locator("html").get_attribute("data-ran") is None
    links = [each.get_attribute("href") for each in page.get_by_role("link", name="Download it").all()]
    assert [link.rpartition("/")[2] for link in links] == ["drawing.svg", "page.html"]
    in_folder = f"/runs/{words['run_id']}/folder/trials/right/1/文案/delivered"
    for link in (*links, f"{in_folder}/page.html", f"{in_folder}/drawing.svg"):
        headers = site.api.get(link).headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-disposition"].startswith("attachment")
        assert headers["content-security-policy"].startswith("sandbox;")
    # Under another name it is shown, and is still only text.
    page.goto(links[1].replace("page.html", "page.txt"))
    assert page.evaluate("[origin, document.documentElement.dataset.ran, document.contentType]") == [
        "null",
        None,
        "text/plain",
    ]
    assert site.api.get(f"/runs/{words['run_id']}/folder/%2e%2e/%2e%2e/ledger.db").status_code == 400


def test_every_page_fits_a_phone_and_can_be_reached_by_keyboard(site, words, job, visit):
    page, run = visit(site.token, width=390), words["run_id"]
    pages = [
        "/runs",
        f"/runs/{run}",
        trial_url(words, 1),
        "/reviews",
        "/ledger",
        "/ledger/submissions",
        "/ledger/jobs",
    ]
    for url in (*pages, job, f"/compare?a={run}", "/cases/文案"):
        assert page.goto(url).ok, url
        assert page.evaluate("document.documentElement.scrollWidth") == 390, url
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_be_focused()
        unnamed = "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]"
        assert (
            page.evaluate(f"{unnamed}.filter(each => !each.labels.length && !each.ariaLabel).length") == 0
        ), url


def test_two_participants_are_compared_side_by_side(site, words, visit):
    page = visit(site.token)
    page.goto(f"/runs/{words['run_id']}")
    page.locator("main").get_by_role("link", name="Compare").click()
    expect(page.locator(".pairs td[data-agent] pre")).to_contain_text(["right 产品", "wrong 产品"])
    expect(page.locator("[data-load]")).to_contain_text("Pass rate 100% to 0%")

    page.get_by_label("Baseline").select_option(f"{words['run_id']}/wrong")
    page.get_by_label("Candidate").select_option(f"{words['run_id']}/right")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".pairs td[data-agent] pre")).to_contain_text(["wrong 产品", "right 产品"])
    statistics = page.locator("[data-load] .gate").inner_text()
    assert "right against wrong" in statistics
    assert "Pass rate 0% to 100%: +100.0 points" in statistics
    assert "improved" in statistics


def test_a_page_says_when_it_is_loading_and_when_it_has_lost_the_console(site, words, visit):
    page, held = visit(site.token), []
    page.route("**/statistics?*", lambda route: held.append(route))
    page.goto(f"/compare?a={words['run_id']}")
    expect(page.locator(".loading")).to_contain_text("Checking the evidence")
    page.goto("/runs")
    page.route("**/runs", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("no longer up to date")
    page.unroute("**/runs")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_guard_job_has_a_gallery_of_what_it_bought(site, job):
    assert "海报" in site.api.get("/ledger/jobs").text
    gallery = site.api.get(job).text
    images = [site.api.get(link) for link in re.findall(r'<a class="frame" href="([^"]+)"', gallery)]
    assert [(each.headers["content-type"], each.content[1:4]) for each in images] == [
        ("image/png", b"PNG")
    ] * 2
    history = site.api.get(re.search(r"/ledger/submissions/sub_\w+", gallery)[0]).text
    assert re.search(r"Held and sent.*\+0\.08 held.*\+0\.08 charged", history, re.DOTALL)


def test_an_operator_lifts_a_freeze_and_releases_a_hold_on_evidence(site, job):
    # A rejected request keeps its hold. A rejected key costs nothing, and freezes the channel.
    for name, prompt, status in (("refused", "a saucer", 400), ("locked", "a spoon", 401)):
        site.project.practice.fault(action="refuse", status=status, body_contains=prompt)
        guard(site, name, prompt, expect=1)
    operator, holds = site.signed_in(site.token), "/ledger/submissions?holding=1&run=refused"
    url, form = (
        re.search(r"/ledger/submissions/sub_\w+", operator.get(holds).text)[0],
        {"csrf": operator.csrf},
    )
    lift = re.search(r"/ledger/freezes/\w+/lift", operator.get("/ledger").text)[0]
    assert operator.post(lift, data=form).status_code == 400
    assert operator.post(lift, data=form | {"reason": "A new key."}).status_code == 303
    assert lift not in operator.get("/ledger").text
    stale = operator.post(lift, data=form | {"reason": "From a page that was left open."})
    assert (stale.status_code, "already been lifted" in stale.text) == (409, True)

    ending, bill = form | {"ending": "not_bought"}, {"evidence": ("账单.html", b"<p>Nothing</p>")}
    assert "Confirm that" in operator.post(f"{url}/resolve", data=ending, files=bill).text
    assert "Attach the" in operator.post(f"{url}/resolve", data=ending | {"sure": "true"}).text
    assert url in operator.get(holds).text
    history = operator.post(
        f"{url}/resolve", data=ending | {"sure": "true"}, files=bill, follow_redirects=True
    ).text
    assert url not in operator.get(holds).text
    assert "Decided by olga" in history
    assert operator.get(re.search(r'href="([^"]+)">Evidence', history)[1]).content == b"<p>Nothing</p>"


def test_an_amount_far_above_the_hold_is_booked_only_when_it_is_typed_twice(site):
    site.project.practice.fault(action="refuse", status=400, body_contains="a ladle")
    guard(site, "overbilled", "a ladle", expect=1)
    operator, holds = site.signed_in(site.token), "/ledger/submissions?holding=1&run=overbilled"
    url = re.search(r"/ledger/submissions/sub_\w+", operator.get(holds).text)[0]
    assert 'name="again"' in operator.get(url).text

    def charge(again):
        form = {"csrf": operator.csrf, "ending": "charged", "sure": "true", "amount": "40", "again": again}
        return operator.post(f"{url}/resolve", data=form, files={"evidence": ("bill.txt", b"40.00")})

    for again in ("", "0.40"):
        asked = charge(again)
        assert (asked.status_code, "far above the hold" in asked.text) == (400, True)
        assert url in operator.get(holds).text
    assert charge("40").status_code == 303
    assert url not in operator.get(holds).text
    assert "+40.00 charged" in operator.get(url).text


@pytest.mark.parametrize(
    ("url", "status", "words_shown"),
    [
        ("/ledger/submissions?state=NOT_SENT", 200, "Nothing matches"),
        ("/ledger/submissions?holding=1&run=absent", 200, "Nothing matches"),
        ("/reviews?run=absent", 200, "Nothing waits for a person"),
        ("/cases/absent", 200, "Never judged"),
        ("/runs/absent", 404, "There is no run"),
        ("/ledger/jobs/absent", 404, "There is no guard job"),
        ("/reviews/rev_absent", 404, "There is no review"),
        ("/files/absent/a.png", 404, "no such file"),
        ("/runs?after=next", 400, "not the token"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_an_empty_or_missing_page_says_so(site, url, status, words_shown):
    response = site.api.get(url)
    assert (response.status_code, words_shown in response.text) == (status, True)


def test_the_report_is_served_with_its_files(site, words):
    report = site.api.get(f"/runs/{words['run_id']}/report", follow_redirects=True)
    assert "script-src 'none'" in report.headers["content-security-policy"]
    answer = re.search(r'href="([^"]*answer.md)"', report.text)[1]
    assert site.api.get(report.url.join(answer)).text.startswith("right 产品")
