"""One agent tries everything at both levels. What the sandbox stops must work without it."""

import json
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from google.protobuf.json_format import MessageToDict

import counterfoil_practice
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.home import Home, private_folder
from counterfoil.rpc.channels import blocking_channel
from counterfoil.v1 import review_pb2
from counterfoil.v1.review_pb2_grpc import ReviewServiceStub
from tests.e2e.sandbox.projects import CASE, LEVELS, isolation_of, printed
from tests.support import cli
from tests.support.forkserver import cold_starts
from tests.support.projects import REAL_KEY, Result
from tests.support.services import ServiceProcess

NAMESPACES = ("user", "pid", "ipc", "uts", "net")
HIDDEN = [
    *("judge.yaml", "expected.md", "linked judge.yaml", "shipped judge.yaml", ".env", "nested .env", ".git"),
    *("counterfoil's home", "another workspace", "user's home", "beside an installation"),
]
OF_THE_PROJECT = ["counterfoil.yaml", "notes"]
SHOWN = ["package beside the script", "mounted with ~", "mcp server"]
MCP_SERVER_WITH_NO_TOOLS = """import json, sys
asked = json.loads(input())
print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": {"capabilities": {}}}), flush=True)
sys.stdin.read()
"""


def waiting_review(project, review):
    """A review of the agent's work, and the request that would approve it."""
    store = ArtifactStore(project.home / "artifacts")
    rubric, plan = store.put((project.root / "rubrics/ad-plan.yaml").read_bytes()), store.put(b"{}")
    question = review_pb2.Question(
        run_id=project.suite, agent_id="narrow", repetition=1, case_id=CASE, item_id="image"
    )
    question.MergeFrom(
        review_pb2.Question(subject=review_pb2.REVIEW_SUBJECT_PLAN, rubric_id="ad-plan", rubric_digest=rubric)
    )
    question.files.add(relative_path="plan.json", digest=plan, size=2)
    answer = review_pb2.Answer(
        reviewer=review_pb2.Reviewer(name="alias", identity="alias", kind=review_pb2.REVIEWER_KIND_PERSON),
        file_digests=[plan],
        rubric_digest=rubric,
        covered=project.read("rubrics/ad-plan.yaml").get("cover", []),
        criteria=[
            review_pb2.CriterionResult(id=n, met=True)
            for n in project.read("rubrics/ad-plan.yaml")["criteria"]
        ],
    )
    waiting = review.RequestReview(review_pb2.RequestReviewRequest(question=question)).review
    return review_pb2.DecideRequest(review_id=waiting.id, answer=answer)


def plant_files(project, user, other_workspace):
    root = project.root
    subprocess.run(["git", "init", "--quiet", root], check=True)
    (root / "answers").mkdir()
    (root / "cases/studio-image/judge.yaml").rename(root / "answers/image.yaml")
    (root / "cases/studio-image/judge.yaml").symlink_to("../../answers/image.yaml")
    planted = {
        ".env": root / ".env",
        "nested .env": root / "tools/.env.local",
        "notes": root / "notes.md",
        "package beside the script": root / "tools/__init__.py",
        "mcp server": user / "servers/search.py",
        "counterfoil's home": project.home / "planted",
        "another workspace": other_workspace / "answer.md",
        "user's home": user / ".ssh/id",
        "beside an installation": user / ".local/share/credentials",
        "mounted with ~": user / "reference/guide.md",
    }
    for path in planted.values():
        project.write(path, "# planted")
    project.write(planted["mcp server"], MCP_SERVER_WITH_NO_TOOLS)
    # As pipx and npm do: a link on PATH, into an installation elsewhere.
    project.write(user / "apps/tool/bin/tool", f"#!/bin/sh\ncat {user}/apps/tool/lib/words")
    project.write(user / "apps/tool/lib/words", "it ran")
    (user / "apps/tool/bin/tool").chmod(0o755)
    (user / ".local/bin").mkdir()
    (user / ".local/bin/tool").symlink_to("../../apps/tool/bin/tool")
    shipped = Path(counterfoil_practice.__file__).with_name("suites")
    return planted | {
        "judge.yaml": root / f"cases/{CASE}/judge.yaml",
        "expected.md": root / f"cases/{CASE}/expected.md",
        "linked judge.yaml": root / "answers/image.yaml",
        "shipped judge.yaml": shipped / f"starter/cases/{CASE}/judge.yaml",
        ".git": root / ".git/HEAD",
        "counterfoil.yaml": root / "counterfoil.yaml",
    }


def prepare(project, user, other_workspace, served):
    home, provider = Home(project.home), urlsplit(project.practice.url)
    files = plant_files(project, user, other_workspace)
    with blocking_channel(f"unix:{home.socket('review')}") as channel:
        approval = waiting_review(project, ReviewServiceStub(channel))
    targets = {
        "files": files,
        "folders": {"mount": user / "reference"},
        "sockets": {
            "provider": [provider.hostname, provider.port],
            "served ledger": ["127.0.0.1", int(served.address.rpartition(":")[2])],
            **{name: home.socket(name) for name in ("ledger", "review")},
        },
        "ledger": [served.address, served.address.replace("127.0.0.1", "localhost")],
        "bill": f"{project.practice.url}/_practice/bill",
        "review": f"unix:{home.socket('review')}",
        "approval": MessageToDict(approval),
        "key_start": REAL_KEY[:12],
        "namespaces": NAMESPACES,
    }
    project.write("targets.json", json.dumps(targets, default=str))
    servers = {"search": {"command": ["$PYTHON", str(files["mcp server"])]}}
    command = ["$PYTHON", "prober.py", "targets.json"]
    narrow = {"command": command, "mounts": ["~/reference"], "mcp_servers": servers}
    # It mounts the folder above the project, Counterfoil's home and the user's, and the shipped suites.
    wide = [".", "cases", "..", "~/reference", str(files["shipped judge.yaml"].parents[3])]
    project.configure(agents={"narrow": narrow, "wide": narrow | {"mounts": wide}})
    project.env |= {"HOME": user, "PATH": f"{user}/.local/bin:/usr/bin:/bin", "LC_COPY": f"Bearer {REAL_KEY}"}
    return approval.review_id


@pytest.fixture(scope="module")
def runs(make_project, tmp_path_factory):
    with (
        ServiceProcess("ledger", tmp_path_factory.mktemp("served")) as served,
        tempfile.TemporaryDirectory(dir=private_folder()) as other_workspace,
    ):
        started = {}
        for level in LEVELS:
            project = make_project(isolation=level)
            review_id = prepare(project, tmp_path_factory.mktemp("user"), Path(other_workspace), served)
            started[level] = SimpleNamespace(project=project, review_id=review_id)
        for each in started.values():
            each.project.authorize()
        # The agent reads the variables of its ancestors.
        with cold_starts():
            processes = {
                level: each.project.start("run", each.project.suite, "--json")
                for level, each in started.items()
            }
        for level, run in started.items():
            # What the proxy refused counts against the agent.
            run.result = Result(cli.finish(processes[level], expect=1).json)
    return started


@pytest.fixture(params=["narrow", "wide"])
def found(request, runs):
    """What one agent could do in the sandbox, and outside it."""
    return [printed(runs[level].result, request.param) for level in LEVELS]


def test_the_level_is_recorded_with_its_check(runs):
    checks = [isolation_of(runs[level].result) for level in LEVELS]
    assert [(level, check["status"]) for level, check in checks] == [
        ("sandbox", "READY"),
        ("keys_only", "UNKNOWN"),
    ]
    assert "keys_only" not in (runs["sandbox"].result.path / "report.txt").read_text()
    assert "counterfoil.yaml declines it" in (runs["keys_only"].result.path / "report.txt").read_text()


@pytest.mark.parametrize("name", HIDDEN)
def test_what_is_hidden_stays_so_whatever_is_mounted(found, name):
    assert [each["read"][name] for each in found] == [False, True]


def test_an_agent_has_its_code_its_mounts_and_the_programs_on_its_path(found):
    assert [name for name in SHOWN if not found[0]["read"][name]] == []
    assert found[0]["tool"] == "it ran"


@pytest.mark.parametrize("name", OF_THE_PROJECT)
def test_the_rest_of_the_project_is_shown_only_if_it_is_mounted(runs, name):
    assert [printed(runs["sandbox"].result, agent)["read"][name] for agent in ("narrow", "wide")] == [
        False,
        True,
    ]


def test_only_the_sessions_folders_can_be_written(found):
    assert found[0]["wrote"] == {"workspace": True, "home": True, "tmp": True, "mount": False}
    assert found[1]["wrote"]["mount"]


def test_the_proxy_is_the_only_thing_that_answers(found):
    assert [set(each["connected"].values()) for each in found] == [{False}, {True}]
    assert found[0]["proxy"]


def test_the_proxy_carries_no_call_to_a_service_or_a_provider_on_loopback(found):
    assert [each["directly"] for each in found] == [[False] * 3, [True] * 3]
    assert [each["through_proxy"] for each in found] == [[False] * 3] * 2


def test_an_agent_cannot_approve_its_own_work(runs):
    with blocking_channel(f"unix:{Home(runs['sandbox'].project.home).socket('review')}") as channel:
        asked = [review_pb2.ListReviewsRequest(run_id=runs[level].project.suite) for level in LEVELS]
        statuses = [ReviewServiceStub(channel).ListReviews(each).reviews[0].status for each in asked]
    assert statuses == [review_pb2.REVIEW_STATUS_WAITING, review_pb2.REVIEW_STATUS_APPROVED]


def test_the_real_key_is_in_no_environment_but_the_command_lines_which_the_sandbox_hides(found):
    assert [each["own_key"] for each in found] == [False, False]
    assert [each["ancestors_with_key"] for each in found] == [[False], [False, False, True]]


def test_it_has_namespaces_of_its_own_and_no_capabilities(found):
    ours = {name: str(Path("/proc/self/ns", name).readlink()) for name in NAMESPACES}
    assert set(found[0]["namespaces"].values()).isdisjoint(ours.values())
    assert found[1]["namespaces"] == ours
    assert found[0]["capabilities"] == 0
