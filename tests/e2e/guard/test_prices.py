"""What `--price` prices, and what the statement says of money that it could not count."""

from tests.e2e.guard.project import curl, fresh, report_of
from tests.e2e.guard.test_spending import codes
from tests.support.provider_requests import Server

VIDEO = "https://fal.run/fal-ai/kling-video/x"


def test_a_bare_price_prices_images_alone(project, provider):
    both = f"{curl(fresh())}; {curl(fresh(), VIDEO, duration=1)}"
    done = project.guard(both)
    assert (codes(done), "--price video=AMOUNT" in done.stderr) == (["bought", "no_price"], True)
    done = project.guard(both, "--price", "fal-ai/kling-video/*=0.07/s", "--json")
    assert (report_of(done)["charged"], [line["amount"] for line in provider.bill()[1:]]) == (
        "0.11",
        ["0.04", "0.07"],
    )


def test_a_video_that_nothing_gave_away_is_bought_once_at_an_images_price(project):
    buy = [curl(fresh(), "https://fal.run/acme/r2v") for _ in range(2)]
    done = project.guard("; ".join(buy))
    assert codes(done) == ["bought", "no_price"]
    assert "acme/r2v: one request was billed as a video" in done.stderr


def test_a_paid_host_passes_unmetered_only_if_it_is_allowed_and_the_statement_lists_it(
    own_project, provider, tmp_path
):
    # The company's proxy is a server of ours, so nothing leaves this machine.
    with Server(lambda _: (200, b"fine")) as proxy:
        calls = "; ".join(
            f"curl -sS http://{host}/v1" for host in ("api.groq.com", "api.groq.com", "docs.example")
        )
        calls += "".join(f"; curl -sS {scheme}://api.mistral.ai/v1" for scheme in ("http", "https"))
        env = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), proxy.url)
        env["COUNTERFOIL_HOME"] = tmp_path / "other"
        done = own_project.guard(calls, "--allow-host", "*.groq.com", env=env)
    assert len(proxy.seen) == 3
    assert "2 to a provider that is not set up" in done.stderr
    assert "--allow-host api.mistral.ai" in done.stdout
    assert "2 to api.groq.com, a paid API\n  1 to docs.example\n" in done.stderr
    assert "paid APIs that have no profile: api.groq.com." in done.stderr
