import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from counterfoil.connect import connect
from counterfoil.home import Home
from counterfoil.v1.ledger_pb2 import GetCohortRequest
from tests.support import cli


def cohort(connection):
    return connection.ledger.GetCohort(GetCohortRequest()).cohort_id


def test_commands_that_share_a_home_share_one_service_which_leaves_after_the_last(tmp_path):
    with connect(Home(tmp_path), needs=["ledger"]):
        first = cli.service_process(tmp_path, "ledger")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: cli.counterfoil("ledger", "list", "--home", tmp_path), range(3)))
        assert cli.processes_of(tmp_path) == [first]
    cli.eventually(lambda: not cli.processes_of(tmp_path), seconds=30)


def test_commands_that_start_at_once_in_a_new_home_start_one_service(tmp_path):
    commands = [cli.start("ledger", "list", "--json", "--home", tmp_path) for _ in range(4)]
    assert [cli.finish(command).json for command in commands] == [[]] * 4
    assert "Traceback" not in (tmp_path / "logs/ledger.log").read_text()
    assert len(cli.processes_of(tmp_path)) <= 1


@pytest.mark.usefixtures("cold_starts")
def test_a_service_inherits_only_how_to_reach_the_network(tmp_path, monkeypatch):
    given = {
        "FAL_KEY": "secret",
        "PYTHONPATH": "/nowhere",
        "HTTPS_PROXY": "http://127.0.0.1:1",
        "OTEL_SDK_DISABLED": "true",
    }
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    with connect(Home(tmp_path), needs=["ledger"]):
        service = cli.service_process(tmp_path, "ledger")
        assert given.keys() & service.environ().keys() == {"HTTPS_PROXY", "OTEL_SDK_DISABLED"}
        assert os.getpgid(service.pid) == service.pid


@pytest.mark.usefixtures("cold_starts")
def test_services_that_start_together_each_have_their_own_name_log_group_and_locks(tmp_path):
    with connect(Home(tmp_path), needs=["submitter", "review"]):
        for name, borrowed in (("submitter", {"ledger.users"}), ("ledger", set()), ("review", set())):
            service = cli.service_process(tmp_path, name)
            files = {Path(file.path).name for file in service.open_files()} - {f"{name}.users"}
            assert {file for file in files if file.endswith((".alive", ".users", ".log"))} == {
                f"{name}.alive",
                f"{name}.log",
                *borrowed,
            }
            assert " ".join(service.cmdline()).startswith(f"counterfoil_{name} {tmp_path}")
            assert os.getpgid(service.pid) == service.pid


def test_a_killed_service_is_started_again_and_a_call_waits_for_it(tmp_path):
    with connect(Home(tmp_path), needs=["ledger"]) as connection:
        before, service = cohort(connection), cli.service_process(tmp_path, "ledger")
        service.kill()
        assert cohort(connection) == before
        assert cli.service_process(tmp_path, "ledger") != service


def test_a_home_with_a_long_and_odd_path_works(tmp_path):
    home = tmp_path / ("深" * 60) / "100% sure? #1"
    assert cli.counterfoil("ledger", "list", "--json", "--home", home).json == []
    assert (home / "ledger.db").exists()


def test_a_service_that_cannot_start_says_why(tmp_path):
    (tmp_path / "ledger.db").write_text("This is no database. " * 100)
    refused = cli.counterfoil("ledger", "list", "--home", tmp_path, expect=3)
    assert "not a database" in refused.stderr
    assert "Traceback" not in refused.stderr


@pytest.mark.usefixtures("cold_starts")
def test_starting_services_leaves_no_zombie_while_the_command_lasts(tmp_path):
    others = set(psutil.Process().children())
    with connect(Home(tmp_path), needs=["ledger"]):
        cli.eventually(lambda: set(psutil.Process().children()) <= others, seconds=30)
