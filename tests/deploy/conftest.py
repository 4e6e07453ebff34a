"""One deployment for the whole suite: the one that is given, or else compose.yaml's."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from counterfoil.serving.auth.issuing import Keyring
from scripts.local_servers import Practice
from tests.deploy.compose import Containers, Given, Processes
from tests.support import cli
from tests.support.projects import Project


def pytest_addoption(parser):
    parser.addoption("--server", help="a deployment's dispatcher; the tests add runs to its ledger")
    parser.addoption("--credentials", type=Path, help="its folder, with callers `tester` and `schedule`")
    parser.addoption("--practice", help="the practice provider's URL")
    parser.addoption("--upstream", help="the same, as the submitters reach it")
    parser.addoption("--no-engine", action="store_true", help="use local processes though there is an engine")


def _has_engine():
    return (
        bool(shutil.which("docker"))
        and not subprocess.run(["docker", "info"], capture_output=True).returncode
    )


@pytest.fixture(scope="session")
def deployment(pytestconfig, tmp_path_factory):
    option = pytestconfig.option
    with ExitStack() as stack:
        if option.server:
            yield Given(
                option.server,
                Keyring(option.credentials),
                option.practice,
                option.upstream or option.practice,
            )
        else:
            kind = Containers if not option.no_engine and _has_engine() else Processes
            made = kind(tmp_path_factory.mktemp("deployment"), stack)
            env = {"COUNTERFOIL_CREDENTIALS": made.keyring.folder_of("tester")}
            flags = ("--server", made.server, "--home", tmp_path_factory.mktemp("first"))
            cli.eventually(lambda: not cli.counterfoil("runs", *flags, env=env, expect=None).returncode)
            yield made


@pytest.fixture(scope="session")
def new_project(deployment, tmp_path_factory):
    def make():
        practice = Practice.at(deployment.practice_url)
        practice.release()
        practice.reset()
        project = Project(tmp_path_factory.mktemp("project"), practice, server=deployment.server)
        project.env["COUNTERFOIL_CREDENTIALS"] = deployment.keyring.folder_of("tester")
        project.env |= deployment.collector.env if deployment.collector else {}
        config = project.read("counterfoil.yaml")
        for provider in config["providers"].values():
            provider["upstream"] = deployment.upstream
        project.agent = project.suite.replace("suite", "agent")
        project.write("counterfoil.yaml", config | {"agents": {project.agent: config["agents"]["mine"]}})
        return project

    return make


@pytest.fixture
def project(new_project):
    return new_project()


@pytest.fixture
def local(deployment):
    return deployment if isinstance(deployment, Processes) else pytest.skip("it needs --no-engine")
