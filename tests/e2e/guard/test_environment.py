"""What a guarded program is given: no real key, and no way round the proxy."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.guard.project import BUYER, KEY, KEYS, PROGRAMS, configure, curl, fresh, replies_of, report_of
from tests.support import cli
from tests.support.programs import need

SHOW_ENVIRONMENT = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
NO_KEYS = dict.fromkeys(KEYS, "")


@pytest.fixture
def neighbour():
    """A server that is no provider. As a company's proxy, it notes each CONNECT and refuses it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.command, self.path, self.headers["Authorization"]))
            self.send_response(200 if self.command == "GET" else 403)
            self.end_headers()

        do_CONNECT = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_no_real_key_reaches_the_command_or_the_home(project, provider, tmp_path):
    shadowed, admin = "sk-shadowed-0123456789", "sk-admin-0123456789"
    (tmp_path / "keys.env").write_text(
        f'export FAL_KEY="{KEY}"\nARK_API_KEY={shadowed}\nOLD={shadowed}\nCOLOUR=teal # a comment\n'
    )
    own = {"FAL_KEY": "", "MY_KEY": KEY, "HEADER": f"Bearer {KEY}", "OPENAI_ADMIN_KEY": admin, "SIZE": "9"}
    script = f"{curl(fresh())} >/dev/null; {sys.executable} -c '{SHOW_ENVIRONMENT[2]}'"

    done = project.guard(script, "--env-file", tmp_path / "keys.env", env=own)

    given = done.json
    assert (given["COLOUR"], given["SIZE"], len(provider.bill())) == ("teal", "9", 1)
    assert all(given[name].startswith("counterfoil-placeholder-") for name in KEYS)
    assert "real keys: HEADER, MY_KEY, OLD, OPENAI_ADMIN_KEY." in done.stderr
    written = b"".join(path.read_bytes() for path in project.home.rglob("*") if path.is_file())
    assert b"fal-ai/flux/dev" in written
    for key in (KEY, shadowed, admin):
        assert key not in done.stdout + done.stderr
        assert key.encode() not in written


def test_a_key_that_is_not_the_placeholder_is_refused_with_advice(project, provider):
    done = project.guard(curl(fresh(), key=KEY))

    assert "--env-file" in replies_of(done)[0]["message"]
    assert "The command's arguments hold a real key" in done.stderr
    assert (provider.requests(), KEY in done.stderr) == ([], False)


def test_a_provider_with_no_key_is_skipped_and_still_intercepted(project, provider):
    done = project.guard(f'test -z "$FAL_KEY" && {curl(fresh(), key="mine")}', env={"FAL_KEY": ""})

    assert "Skipping fal: FAL_KEY is not set" in done.stderr
    assert "fal is not set up" in replies_of(done)[0]["message"]
    assert provider.requests() == []


def test_with_no_configuration_it_guards_the_providers_whose_keys_are_set(neighbour, tmp_path):
    (tmp_path / ".env").write_text(f"FAL_KEY={KEY}\n")
    script = f"{curl(fresh())}; {curl(fresh(), 'https://api.openai.com/v1/images/generations', key='mine')}"
    flags = ["--budget", "1", "--price", "0.03", "--env-file", ".env", "--home", "home", "--json"]

    done = cli.counterfoil(
        "guard", *flags, "--", "sh", "-c", script, cwd=tmp_path, env={"HTTPS_PROXY": neighbour.url}
    )

    report = report_of(done)
    assert report["guarded"] == ["fal"]
    assert [(row["state"], row["hold"]) for row in report["submissions"]] == [("NOT_SENT", "0.03")]
    assert [row["reason"] for row in report["refusals"]] == ["host_not_allowed"]
    assert neighbour.seen == [("CONNECT", "fal.run:443", None)]


def test_with_nothing_to_guard_the_command_is_not_run(project, tmp_path):
    bare = project.guard("echo ran", cwd=tmp_path, env=NO_KEYS, expect=2)
    configured = project.guard("echo ran", env=NO_KEYS, expect=2)

    for done in (bare, configured):
        assert (done.stdout, "nothing to guard" in done.stderr, "FAL_KEY" in done.stderr) == ("", True, True)


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--per-call", "$1"], {}, "--per-call: '$1' is not an amount"),
        (["--job", "a b"], {}, "--job: 'a b' is not a name"),
        (["--env-file", "absent.env"], {}, "absent.env cannot be read"),
        ([], {"FAL_KEY": "counterfoil-placeholder-0a"}, "guarded already"),
        ([], {"OPENAI_BASE_URL": "https://gateway.invalid/v1"}, "openai: {profile: openai, upstream: "),
        ([], {"REPLICATE_BASE_URL": "http://me:secret@127.0.0.1:1"}, "replicate's calls to 127.0.0.1:1, "),
    ],
)
def test_bad_input_is_refused_before_the_command_runs(project, flags, env, said):
    done = project.guard("echo ran", *flags, env=env, expect=2)

    assert (done.stdout, said in done.stderr) == ("", True)


def test_the_users_own_proxy_and_base_url_settings_lead_nothing_round_the_proxy(project, provider, neighbour):
    own = {"no_proxy": "*", "NO_PROXY": "127.0.0.1,.corp", "ALL_PROXY": neighbour.url}
    own["OPENAI_BASE_URL"] = f"{provider.url}/v1"
    by_upstream = curl(fresh(), f"{provider.url}/v1/images/generations", model="gpt-image-1", size="16x16")
    by_sdk = f"""echo '{{"sdk": "openai", "prompt": "{fresh()}"}}' | {BUYER[0]} {BUYER[1]}"""

    done = project.guard(f'{by_upstream}; {by_sdk}; test "$NO_PROXY" = .corp', "--json", env=own)

    assert len(report_of(done)["submissions"]) == len(provider.bill()) == 2
    assert neighbour.seen == []


def test_other_hosts_pass_untouched(project, neighbour):
    get = f"curl -fsS -H 'Authorization: mine' {neighbour.url}/page"

    project.guard(f"{get} && {get} --proxytunnel")

    assert neighbour.seen == [("GET", "/page", "mine")] * 2


def test_the_users_own_certificates_stay_trusted(project, tmp_path):
    (tmp_path / "company.pem").write_text("# The company's own root\n")

    done = project.guard('cat "$NODE_EXTRA_CA_CERTS"', env={"NODE_EXTRA_CA_CERTS": tmp_path / "company.pem"})

    assert "# The company's own root" in done.stdout
    assert done.stdout.count("BEGIN CERTIFICATE") > 10


def test_a_child_of_a_child_is_guarded_through_each_of_nodes_ways_out(project, provider, neighbour, tmp_path):
    folder = tmp_path / 'a "spaced" földer'
    configure(folder, {"fal": {"profile": "fal", "upstream": provider.url}})
    (folder / "own.cjs").write_text("globalThis.ownPreload = true;")
    node = [need("node"), str(PROGRAMS / "ways_out.mjs"), provider.url, neighbour.url]
    command = [sys.executable, "-c", f"import subprocess; subprocess.run({node!r}, check=True)"]

    done = project.guard(
        command, "--json", cwd=folder, env={"TMPDIR": folder, "NODE_OPTIONS": "-r ./own.cjs"}
    )

    assert json.loads(done.stdout) == {
        "ownPreload": True,
        "images": ["PNG"] * 4,
        "billed": 5,
        "keepsUrl": True,
    }
    assert len(report_of(done)["submissions"]) == len(provider.bill()) == 5
    assert neighbour.seen == [("GET", "/page", None)]
    assert not list(folder.glob("counterfoil-guard-*"))
