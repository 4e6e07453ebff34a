"""Starts a suite's services for as long as a run lasts."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from counterfoil.artifacts.trees import place_inside
from counterfoil.embedded.upstream import started_upstream
from counterfoil.formats.services import SuiteService
from counterfoil.home import Home, private_folder
from counterfoil.runner.commands import resolve
from counterfoil.runner.environment import basic_environment
from counterfoil.suites.service_files import service_files
from counterfoil.v1.submitter_pb2 import ServiceUpstream


@contextmanager
def _started(name: str, service: SuiteService, project: Path, home: Home) -> Iterator[str]:
    """It runs in a copy of its files, so that it can use only what was frozen, and can change none of it."""
    with tempfile.TemporaryDirectory(dir=private_folder(), prefix="service-") as scratch:
        copy = Path(scratch)
        paths = service_files({name: service}, project)
        for path in paths:
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(place_inside(project, path), copy / path)
        copied = {str(project / path): str(copy / path) for path in paths}
        command = [copied.get(word, word) for word in resolve(service.command, project)]
        log = home.log(f"service-{name}")
        with started_upstream(f"Service {name!r}", command, copy, log, None, basic_environment()) as url:
            yield url


@contextmanager
def started_services(
    services: Mapping[str, SuiteService], project: Path, home: Home
) -> Iterator[list[ServiceUpstream]]:
    with ExitStack() as stack:
        yield [
            ServiceUpstream(
                name=name, url=stack.enter_context(_started(name, each, project.absolute(), home))
            )
            for name, each in services.items()
        ]
