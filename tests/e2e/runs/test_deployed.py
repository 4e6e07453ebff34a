"""One suite of every kind of case, twice, against five `serve` processes on PostgreSQL, with tracing on."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import grpc
import psycopg
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from counterfoil.rpc.channels import blocking_channel
from counterfoil.v1.names import SERVICES
from scripts.local_servers import free_port
from tests.support import cli
from tests.support.collector import Collector
from tests.support.programs import BARE_PYTHON
from tests.support.projects import REAL_KEY, Project

CASES = ["studio-image", "product-clip", "no-permit", "second-clip", "stalled-writes"]


def serve(name, root, addresses, database, env):
    """Each service has a folder of its own, and shares only the store."""
    (root / name).mkdir()
    peers = [f"--peer={peer}={address}" for peer, address in addresses.items()]
    options = ["--home", root / name, "--artifacts", root / "store", "--database", database, *peers]
    with (root / name / "log").open("w") as log:
        return cli.start(
            "serve", name, *options, cwd=root / name, env=env, stdout=log, stderr=subprocess.STDOUT
        )


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, postgres, provider):
    root, database = tmp_path_factory.mktemp("deployed"), postgres.new_database()
    addresses = {name: f"127.0.0.1:{free_port()}" for name in SERVICES}
    with ExitStack() as stack:
        collector = stack.enter_context(Collector())
        for name in SERVICES:
            process = stack.enter_context(serve(name, root, addresses, database, collector.env))
            stack.callback(process.terminate)
        for address in addresses.values():
            with blocking_channel(address) as channel:
                grpc.channel_ready_future(channel).result(60)
        project = Project(root / "project", provider, root / "cli", server=addresses["dispatcher"])
        project.env |= collector.env | {"UNRELATED_SECRET": "not-for-agents"}
        shutil.copytree(Path(__file__).with_name("mixed"), project.root, dirs_exist_ok=True)
        project.shape_suite(cases=CASES)
        project.configure(
            agents={"mine": {"command": [*BARE_PYTHON, "all_rounder.py"], "env": {"STYLE": "calm"}}}
        )
        result = project.run("--repeat", 2)
        bill = provider.bill()
        provider.reset()
        yield SimpleNamespace(**locals())


def seen_by_agent(result, case, turn, repetition=1):
    return json.loads(result.turn_file("mine", case, turn, "stdout.txt", repetition).splitlines()[0])


def test_every_kind_of_case_passes_in_both_repetitions(deployed):
    trials = deployed.result.summary["trials"]
    assert sorted((t["repetition"], t["case_id"], t["verdict"], t["score"]) for t in trials) == sorted(
        (repetition, case, "pass", 100) for repetition in (1, 2) for case in CASES
    )
    assert len({trial["trial_id"] for trial in trials}) == 10
    deployed.project("inspect", deployed.result.run_id)


def test_each_repetition_buys_its_own_items_once_and_after_the_one_before(deployed):
    rows = deployed.project.submissions()
    assert [(row["case_id"], row["attempt_id"]) for row in rows] == [
        (case, f"{repetition}.1.1")
        for repetition in (1, 2)
        for case in ("studio-image", "product-clip", "second-clip")
    ]
    assert [row["charge"] for row in rows] == [line["amount"] for line in deployed.bill]
    for image, *videos in (rows[:3], rows[3:]):
        assert [video["inputs"] for video in videos] == [image["artifacts"]] * 2


def test_a_workflow_shares_its_session_and_files_and_no_other_does(deployed):
    result = deployed.result
    sessions = {case: result.record("mine", case)["session_id"] for case in CASES}
    assert sessions["studio-image"] == sessions["product-clip"]
    assert len({*sessions.values(), result.record("mine", "studio-image", 2)["session_id"]}) == 5
    assert seen_by_agent(result, "product-clip", 1)["notes"] == [
        *(f"studio-image {phase}" for phase in ("PREPARE", "EXECUTE_ITEM", "FINALIZE")),
        "product-clip PREPARE",
    ]
    assert seen_by_agent(result, "second-clip", 1)["notes"] == ["second-clip PREPARE"]
    assert seen_by_agent(result, "studio-image", 1, repetition=2)["notes"] == ["studio-image PREPARE"]


def test_the_workspace_is_deleted_between_turns(deployed):
    turns = [seen_by_agent(deployed.result, "studio-image", turn) for turn in (1, 2, 3)]
    assert [turn["kept"] for turn in turns] == [False] * 3
    assert not Path(turns[0]["folder"]).exists()
    assert not Path(turns[0]["folder"]).is_relative_to(deployed.root)


def test_an_agent_is_given_its_inputs_and_assertion_ids_and_nothing_of_the_judges(deployed):
    files = seen_by_agent(deployed.result, "stalled-writes", 1)["files"]
    assert [name for name in files if name != "notes.txt"] == [
        "inputs/log.log",
        "schemas/analysis_patch.json",
        "schemas/checkpoint.json",
        "summary.json",
        "task.json",
    ]
    task = deployed.result.turn_file("mine", "stalled-writes", 1, "task.json")
    assert "stalled-writes.cause" in task
    assert "disk_full" not in task


def test_the_summary_index_covers_the_participants_other_workflows(deployed):
    summary = seen_by_agent(deployed.result, "stalled-writes", 1)["summary"]
    assert list(summary) == CASES
    assert (
        summary["second-clip"]["items"]["video"]["submission_id"] == deployed.project.submissions()[2]["id"]
    )


def test_an_agent_has_its_declared_variables_and_a_placeholder_for_each_key(deployed):
    environment = seen_by_agent(deployed.result, "studio-image", 2)["environment"]
    assert environment["STYLE"] == "calm"
    assert environment["OPENAI_API_KEY"] == environment["FAL_KEY"] != REAL_KEY
    assert "UNRELATED_SECRET" not in environment


def test_one_trace_follows_a_purchase_through_the_services(deployed):
    submission_id = deployed.project.submissions()[0]["id"]
    spans = deployed.collector.spans

    def whole_trace():
        ids = {
            span.trace_id
            for span in spans
            if span.attributes.get("counterfoil.submission_id") == submission_id
        }
        found = [span for span in spans if span.trace_id in ids]
        services = {span.service.removeprefix("counterfoil-") for span in found}
        parents = {span.parent_id for span in found} - {span.id for span in found}
        return services == {*SERVICES, "runner"} and parents == {b""} and (ids, found)

    trace_ids, found = cli.eventually(whole_trace, seconds=30)
    assert len(trace_ids) == 1
    assert {"purchase", "send", "turn", "JudgeService/JudgeBundle"} <= {span.name for span in found}


def test_no_real_key_is_in_a_file_a_database_a_log_or_a_span(deployed):
    key = REAL_KEY.encode()
    files = [path for path in deployed.root.rglob("*") if path.is_file()]
    assert {"log", "stdout.txt", "manifest.json"} <= {path.name for path in files}
    assert [path for path in files if key in path.read_bytes()] == []
    assert b"counterfoil.submission_id" in deployed.collector.raw
    assert key not in deployed.collector.raw
    with psycopg.connect(deployed.database) as database:
        query = "SELECT schemaname, tablename FROM pg_tables WHERE schemaname LIKE 'counterfoil%'"
        tables = database.execute(query).fetchall()
        assert {schema for schema, _ in tables} == {
            f"counterfoil_{name}" for name in SERVICES if name != "submitter"
        }
        for schema, table in tables:
            assert REAL_KEY not in repr(database.execute(f'SELECT * FROM {schema}."{table}"').fetchall())


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_answers_health_checks_and_reflection(deployed, name):
    service = f"counterfoil.v1.{name.title()}Service"
    with blocking_channel(deployed.addresses[name]) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
        assert answer.status == health_pb2.HealthCheckResponse.SERVING
        assert service in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_a_service_refuses_to_listen_beyond_loopback(tmp_path):
    refused = cli.counterfoil("serve", "ledger", "--listen", "0.0.0.0:7401", "--home", tmp_path, expect=2)
    assert "loopback" in refused.stderr
