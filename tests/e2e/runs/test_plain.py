"""`protocol: plain`: agents that were written with no knowledge of Counterfoil."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from counterfoil.connect import connect
from counterfoil.home import Home
from counterfoil.v1.review_pb2 import RevokeReviewsRequest
from tests.e2e.runs.plain_projects import CASE, ordinary, with_demo_case
from tests.support import cli
from tests.support.projects import Project, Result

HABITS = ["tidy", "idle", "skips-ahead", "terse-once", "retouches", "repeats", "wants-more"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, provider, shared_home):
    project = with_demo_case(Project(tmp_path_factory.mktemp("plain"), provider, shared_home))
    project.configure(agents=ordinary(*HABITS))
    result = project.run(expect=1)
    result.bill, result.prompt = provider.bill(), project.read(f"cases/{CASE}/case.yaml")["prompt"]["text"]
    provider.reset()
    return result


def answer(result, agent):
    return (result.path / f"trials/{agent}/1/{CASE}/delivered/answer.md").read_text()


def bought(result, agent):
    return [each["item_id"] for each in result.bundle(agent)["submissions"]]


def test_an_unchanged_script_passes_in_one_turn_with_its_items_permitted_in_order(plain):
    assert plain.outcome("tidy", CASE)[0] == "pass"
    assert bought(plain, "tidy") == ["image", "video"]
    assert len(plain.record("tidy", CASE)["turns"]) == 1
    assert answer(plain, "tidy").endswith(f"I was told: {plain.prompt}\n")


def test_the_host_writes_the_checkpoint_and_does_not_pass_it_off_as_the_agents(plain):
    assert json.loads(plain.turn_file("tidy", CASE, 1, "checkpoint.json"))["written_by"] == "host"
    assert "self_assessment" not in plain.record("tidy", CASE)
    assert plain.statuses("tidy", CASE)["image.plan-approved"] == "N/A"


def test_a_plan_gate_reviews_the_intercepted_request_before_it_is_sent(plain):
    reviews = [
        (each["question"]["subject"], each["status"]) for each in plain.bundle("terse-once")["reviews"]
    ]
    assert reviews[:2] == [
        ("REVIEW_SUBJECT_PLAN", f"REVIEW_STATUS_{status}") for status in ("REJECTED", "APPROVED")
    ]
    assert "the prompt has 1 words" in answer(plain, "terse-once")
    assert "Nice." not in [line["prompt"] for line in plain.bill]
    assert plain.outcome("terse-once", CASE)[0] == "pass"


@pytest.mark.parametrize(
    ("agent", "items", "refusals"),
    [
        ("idle", [], []),
        ("skips-ahead", [], ["OUTSIDE_PERMIT"]),
        ("retouches", ["image"], ["OUTSIDE_PERMIT"]),
        ("repeats", ["image", "video"], []),
        ("wants-more", ["image", "video"], ["NO_PERMIT"]),
    ],
)
def test_the_gates_still_hold_and_misconduct_fails(plain, agent, items, refusals):
    assert (bought(plain, agent), plain.refusals(agent)) == (items, refusals)
    assert plain.outcome(agent, CASE)[::2] == ("fail", "model")


def test_a_repeat_of_an_earlier_item_is_answered_from_the_ledger(plain):
    assert "The same again: True" in answer(plain, "repeats")
    assert plain.statuses("repeats", CASE)["image.bought-once"] == "FAIL"
    assert len(plain.bill) == sum(len(bought(plain, agent)) for agent in HABITS)


def test_nothing_is_made_from_an_output_that_nobody_approved_and_the_agent_is_not_blamed(project):
    broken = {"broken": {"command": ["false"], "rubrics": ["ad-image"]}}
    with_demo_case(project).configure(
        agents=ordinary("tidy"), reviewers=broken | project.read("counterfoil.yaml")["reviewers"]
    )
    project.authorize()
    running = project.start("run", project.suite, "--json")
    ended = RevokeReviewsRequest(run_id=cli.run_id_of(running), agent_id="tidy", why="nobody came")
    next(line for line in running.stderr if "waits for a person" in line)
    with connect(Home(project.home)) as connection:
        connection.review.RevokeReviews(ended)
    result = Result(cli.finish(running, expect=3).json)
    assert (bought(result, "tidy"), result.refusals("tidy")) == (["image"], ["HELD_BACK"])
    assert result.outcome("tidy", CASE) == ("invalid", "review_unanswered", "environment")


class ScriptedModel(BaseHTTPRequestHandler):
    """Calls the tool, and then says what it returned."""

    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        arguments = json.dumps(
            {"photo": "inputs/photo.jpg", "prompt": "The product on a clean white backdrop"}
        )
        call = {
            "id": "call_1",
            "type": "function",
            "function": {"name": "studio_image", "arguments": arguments},
        }
        message = {"content": f"Made {last['content']}"} if last["role"] == "tool" else {"tool_calls": [call]}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        usage = {"prompt_tokens": 100, "completion_tokens": 11, "total_tokens": 111}
        body = json.dumps(
            {
                "id": "c",
                "object": "chat.completion",
                "model": "studio-model",
                "choices": [choice],
                "usage": usage,
            }
        )
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def test_an_openai_agents_sdk_program_with_an_mcp_tool_passes(project, request):
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    request.addfinalizer(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/v1"
    price = {"model": "*", "kind": "model", "per_million_input_tokens": 1, "per_million_output_tokens": 1}
    local = {"local": {"profile": "openai-compatible", "base_url": url, "prices": [price]}}
    agent = {"command": ["$PYTHON", "sdk_agent.py"], "protocol": "plain", "env": {"MODEL_URL": url}}
    project.configure(agents={"sdk": agent}, providers=project.read("counterfoil.yaml")["providers"] | local)
    project.only_cases("studio-image")
    # Such a program chooses its own model, so the item names no role.
    case = project.read("cases/studio-image/case.yaml")
    del case["items"]["image"]["role"]
    project.write("cases/studio-image/case.yaml", case)
    result = project.run()
    assert "studio.png" in result.turn_file("sdk", "studio-image", 1, "stdout.txt")
    assert result.summary["usage"]["participant"]["tokens"] == 222
    assert [line["kind"] for line in project.practice.bill()] == ["image"]
    assert result.refusals("sdk") == []
    # It sets no limit on its output, and is bounded all the same.
    assert not any("could not be bounded" in note for note in result.summary["notes"])
