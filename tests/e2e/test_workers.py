"""Runs that outlive their command: under a worker of their own, and under a deployment's."""

import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from PIL import Image

import counterfoil
from counterfoil.errors import InputError
from counterfoil.project.operator import Operator
from counterfoil.v1.names import SERVICES
from counterfoil.worker.settings import WORKER_COMMAND, WorkerSettings
from tests.support import cli, submitted
from tests.support.evaluations import GENERATE, VIDEO_MODEL, Evaluation, painter, providers_at
from tests.support.programs import need
from tests.support.projects import Project, Result
from tests.support.services import ServiceProcess


def test_a_detached_run_outlives_its_process_and_a_cancelled_one_buys_no_more(evaluation, practice):
    evaluation.write(3, {"painter": painter("one_shot")}, concurrency=1)
    practice.fault(action="hold")
    run_id = evaluation("eval", "pictures.yaml", "--budget", 5, "--detach", "--json").json["run_id"]
    practice.wait_for()
    (process,) = (
        each for each in cli.processes_of(evaluation.root) if "queue.run_process" in " ".join(each.cmdline())
    )
    process.kill()
    practice.release()

    # With no person, it has gone on to the second sample.
    practice.wait_for(count=2)
    watching = evaluation.start("watch", run_id)
    assert evaluation("cancel", run_id, "--by", "Ana", "--json").json["status"] == "cancelled"
    said = cli.finish(watching, expect=3).stderr
    assert "Ana has cancelled it" in said
    assert f"counterfoil resume {run_id}" in said
    practice.clear_faults()
    practice.release()
    cli.eventually(lambda: not cli.processes_of(evaluation.root))
    assert len(practice.bill()) == 2

    assert "goes on in the background" in evaluation("resume", run_id, "--detach").stdout
    result = Result(evaluation("watch", run_id, "--json").json)
    assert (result.summary["counts"]["pass"], len(practice.bill())) == (3, 3)
    evaluation("inspect", result.path)


def test_cancel_stops_a_run_that_its_own_command_drives(evaluation, practice):
    evaluation.write(2, {"model": GENERATE}, concurrency=1)
    practice.fault(action="hold", times=1)
    running = evaluation.start("eval", "pictures.yaml", "--budget", 5)
    run_id = cli.run_id_of(running)
    practice.wait_for()
    counterfoil.Client(home=evaluation.home).runs.cancel(run_id, by="Ana")
    assert "Ana has cancelled it" in cli.finish(running, expect=3).stderr
    practice.release()
    assert len(practice.bill()) == 1
    assert (evaluation.resume(run_id).summary["counts"]["pass"], len(practice.bill())) == (2, 2)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, provider):
    """Five services and a worker. Only the submitter has the keys."""
    need("bwrap")
    root = tmp_path_factory.mktemp("deployment")
    (root / "providers.yaml").write_text(yaml.safe_dump({"providers": providers_at(provider.url)}))
    services = {name: ServiceProcess(name, root) for name in SERVICES}
    server = services["dispatcher"].address
    with ExitStack() as stack:
        for service in services.values():
            service.env = {
                f"COUNTERFOIL_{name.upper()}_ADDRESS": each.address for name, each in services.items()
            }
        services["submitter"].env |= dict.fromkeys(("OPENAI_API_KEY", "FAL_KEY"), provider.key)
        services["submitter"].env["COUNTERFOIL_PROVIDERS"] = str(root / "providers.yaml")
        for service in services.values():
            stack.callback(service.launch().__exit__)
        for service in services.values():
            service.wait()
        variables = WorkerSettings(home=root / "worker", server=server).environment() | {
            "WORKERS_OWN": "private"
        }
        worker = stack.enter_context(subprocess.Popen(WORKER_COMMAND, env=variables))
        stack.callback(worker.terminate)
        yield SimpleNamespace(root=root, server=server, submitter=services["submitter"])


def test_a_project_with_no_key_runs_on_a_worker_with_all_its_code_confined(deployment, practice, tmp_path):
    project = Project(tmp_path / "project", practice, server=deployment.server)
    private = [deployment.root / "providers.yaml", deployment.root / "ledger.db"]
    # The loader writes such a file for each program that has these variables. A sandbox has its own /tmp.
    variables = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": f"/tmp/{project.suite}"}
    variables["PATH"] = f"{deployment.root}:/usr/bin"
    submitted.with_service_and_reviewer(project, private, env=variables)

    result = project.run("--min-pass-rate", 1)

    found = submitted.findings(result, "mine")
    assert (found["service"]["logs"], found["has_secret"]) == ("disk full", True)
    assert found["agent"]["readable"] == found["service"]["readable"] == []
    for text in (practice.key, "WORKERS_OWN", submitted.SECRET):
        assert text not in str(found)
    assert not list(Path("/tmp").glob(f"{project.suite}.*"))
    assert (
        [row["charge"] for row in project.submissions()]
        == [line["amount"] for line in practice.bill()]
        == ["0.04"]
    )
    # The gate came from the services, and the worker keeps nothing.
    assert project("report", result.run_id, "--json").json["run_id"] == result.run_id
    assert (result.path / "gate.json").exists()
    project("inspect", result.path)
    cli.eventually(lambda: not list((deployment.root / "worker/claims").iterdir()))


def test_ctrl_c_stops_a_queued_run_and_its_task_is_followed_with_no_command(deployment, practice, tmp_path):
    evaluation = Evaluation(tmp_path, practice, tmp_path / "home")
    film = {
        "generate": VIDEO_MODEL,
        "provider": "fal",
        "params": {"image_url": {"$input": "photo"}, "duration": "5"},
    }
    Image.new("RGB", (64, 64)).save(tmp_path / "photo.png")
    evaluation.write(
        2,
        {"film": film},
        providers={"fal": None},
        inputs={"photo": "photo.png"},
        outputs={"clip": {"kind": "video"}},
        concurrency=1,
    )
    evaluation.env, client = {}, counterfoil.Client(home=tmp_path / "elsewhere", server=deployment.server)
    practice.fault(action="stall_task", times=1)
    running = evaluation.start("eval", "pictures.yaml", "--budget", 5, "--server", deployment.server)
    run_id = cli.run_id_of(running)
    practice.wait_for("poll")
    running.send_signal(signal.SIGINT)
    assert f"Run {run_id} was stopped" in cli.finish(running, expect=3).stderr
    assert client.runs.list(1)[0]["status"] == "cancelled"
    cli.eventually(lambda: not list((deployment.root / "worker/claims").iterdir()))

    deployment.submitter.kill()
    deployment.submitter.start()
    practice.release()
    cli.eventually(lambda: [row["settled"] for row in client.ledger.submissions(run=run_id)] == [True])
    assert len(practice.bill()) == 1

    # From a home that has none of the project's files.
    assert (client.runs.resume(run_id).counts["pass"], len(practice.bill())) == (2, 2)


def test_a_worker_refuses_what_an_altered_client_lets_through(deployment, practice, tmp_path, monkeypatch):
    Evaluation(tmp_path, practice, None).write(
        1, {"model": GENERATE}, providers={"openai": {"upstream": practice.url + "/mine"}}
    )
    client = counterfoil.Client(home=tmp_path / "home", server=deployment.server)
    runs = client.runs
    monkeypatch.setattr(Operator, "_check_providers", lambda *_: None)

    queued = runs.evaluate(tmp_path / "pictures.yaml", budget=5, detach=True)

    with pytest.raises(InputError, match=r"^pictures\.yaml:\d+: providers\.openai\.upstream: the key"):
        runs.watch(queued)
    assert (runs.list(1)[0]["status"], practice.requests()) == ("not_started", [])
    assert (client.ledger.submissions(run=queued), client.reviews.list(run=queued)) == ([], [])
    # It has no manifest, which nothing that reads every run may stumble over.
    cli.counterfoil("prune", "--dry-run", "--server", deployment.server, "--home", tmp_path / "home")
