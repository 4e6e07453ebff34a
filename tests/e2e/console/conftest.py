import pytest
from playwright.sync_api import expect

from counterfoil.serving.auth.console_tokens import ConsoleRole, Tokens
from scripts.local_servers import Practice
from tests.e2e.console.site import Site, write_cases
from tests.support.browser import chromium
from tests.support.projects import REAL_KEY, Project

TIMEOUT_MS = 120_000


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with Practice(key=REAL_KEY) as practice:
        project = Project(tmp_path_factory.mktemp("console"), practice)
        write_cases(project)
        running = Site(project)
        yield running
        running.stop()


@pytest.fixture(scope="package")
def tokens(site):
    kept = Tokens(site.project.home / "tokens")
    return {
        "viewer": kept.create("vera", ConsoleRole.VIEWER),
        "reviewer": kept.create("瑞", ConsoleRole.REVIEWER),
        "operator": site.token,
    }


@pytest.fixture(scope="package")
def words(site):
    """A sealed run in which one participant passes and one fails."""
    return site.sealed(site.start(suite_id="words", agent_ids=["right", "wrong"]))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser, site):
    """Opens a browser of one's own. No script may fail in it, and nothing may come from elsewhere."""
    contexts, faults = [], []

    def signed_in(token, width=1280):
        contexts.append(browser.new_context(base_url=site.url, viewport={"width": width, "height": 900}))
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith((site.url, "data:")) or faults.append(sent.url))
        page.goto(f"/?token={token}")
        return page

    yield signed_in
    for context in contexts:
        context.close()
    assert faults == []
