import re
from urllib.parse import urlsplit

import psutil

from counterfoil.home import Home
from counterfoil_console.app import ROUTERS
from tests.e2e.console.site import RUNS
from tests.support import cli

OPEN_TO_ALL = {"/sign-in", "/counterfoil.css", "/healthz"}
ROUTES = [
    (method, re.sub(r"\{.*?\}", "x", route.path))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if route.path not in OPEN_TO_ALL
]


def test_by_default_it_listens_on_loopback_and_no_route_answers_without_a_token(site):
    listening = [
        each for each in psutil.Process(site.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert [tuple(each.laddr) for each in listening] == [("127.0.0.1", urlsplit(site.url).port)]
    assert len(ROUTES) > 25
    for client in (site.client(), site.client("cf_wrong")):
        assert {client.request(*route).status_code for route in ROUTES} == {401}


def test_each_role_may_do_only_its_own_part(site, tokens):
    writes = {route for route in ROUTES if route[0] == "POST" and route[1] != "/sign-out"}
    denied = {}
    for role, token in tokens.items():
        pages, api = site.signed_in(token), site.client(token)
        denied[role] = {
            route
            for route in ROUTES
            if route[1] != "/sign-out"
            and (api if "/api/" in route[1] else pages).request(*route, data={"csrf": pages.csrf}).status_code
            == 403
        }
    assert denied["operator"] == set()
    assert denied["viewer"] == writes
    assert denied["reviewer"] == {
        route for route in ROUTES if not re.match("/(reviews|votes|sign-out|$)", route[1])
    }


def test_a_form_needs_its_sessions_own_value_and_origin(site):
    mine, other = site.signed_in(site.token), site.signed_in(site.token)
    for route in (route for route in ROUTES if route[0] == "POST" and "/api/" not in route[1]):
        for form, headers in (
            ({}, {}),
            ({"csrf": other.csrf}, {}),
            ({"csrf": mine.csrf}, {"Origin": "http://localhost:1"}),
        ):
            assert mine.request(*route, data=form, headers=headers).status_code == 403, route
    assert mine.get(RUNS).status_code == 401
    cookie = dict(mine.cookies)
    assert mine.post("/sign-out", data={"csrf": mine.csrf}, headers={"Origin": site.url}).status_code == 303
    mine.cookies.update(cookie)
    assert mine.get("/runs").status_code == 401


def test_signing_in_keeps_the_token_out_of_the_cookie_and_stays_on_this_site(site):
    for then, expected in (
        ("/ledger?after=3", "/ledger?after=3"),
        ("//example.com", "/"),
        ("/\\example.com", "/"),
    ):
        response = site.client().post("/sign-in", data={"token": f" {site.token}\n", "then": then})
        assert response.headers["location"] == expected
    assert "HttpOnly" in response.headers["set-cookie"]
    assert site.token not in response.headers["set-cookie"]


def test_it_answers_to_no_other_name(site):
    assert site.api.get("/runs", headers={"Host": "localhost:8000"}).status_code == 200
    assert site.api.get("/runs", headers={"Host": "localhost.example.com"}).status_code == 400


def test_a_token_names_its_person_and_ends_when_it_is_revoked(site):
    created = site.project("token", "create", "Zoë", "--role", "reviewer")
    token = created.stdout.strip()
    assert str(site.project.home / "tokens") in created.stderr
    client = site.signed_in(token)
    assert "Zoë, reviewer" in client.get("/reviews").text
    assert all(token not in path.name + path.read_text() for path in (site.project.home / "tokens").iterdir())
    site.project("token", "revoke", "Zoë")
    assert client.get("/reviews").status_code == 401


def test_served_beside_other_services_it_takes_its_token_from_the_environment(site, words, tmp_path):
    peer = f"dispatcher={Home(site.project.home).addresses()['dispatcher']}"
    options = ("--listen", "127.0.0.1:0", "--peer", peer, "--home", tmp_path)
    served = cli.start("serve", "console", *options, env={"COUNTERFOIL_TOKEN": "given-token"})
    address = served.stdout.readline().split()[1]
    assert "token" not in address
    detail = site.client("given-token").get(f"{address.rstrip('/')}{RUNS}/{words['run_id']}").json()
    assert detail["judgments"] == words["judgments"]
    served.terminate()
    cli.finish(served)
