"""Every check afresh and in full, apart from any run."""

import os
from collections.abc import Iterator, Sequence

from counterfoil import clock
from counterfoil.project.agent_secrets import read_secrets
from counterfoil.project.binding import Listener, bound
from counterfoil.project.load import LocalSuite, Project
from counterfoil.rpc.connection import Connection
from counterfoil.worker.readiness.survey import Findings, check_readiness


def examine(
    connection: Connection,
    project: Project,
    suites: Sequence[LocalSuite],
    agent_ids: Sequence[str],
    mode: str,
    on_trouble: Listener,
) -> Iterator[tuple[str, Findings]]:
    """Each suite's id and findings. What suites share is tried once, and a missing key is a finding."""
    read_secrets(project.loaded, agent_ids)
    variables, began = project.providers.key_variables(), clock.now()
    keys = {provider: os.environ.get(variable, "").strip() for provider, variable in variables.items()}
    with bound(connection, project.providers, keys, on_trouble) as binding:
        for suite in suites:
            findings = check_readiness(
                connection,
                project,
                suite,
                agent_ids=agent_ids,
                case_ids=list(suite.registry.cases),
                mode=mode,
                binding_id=binding.id,
                since=began,
                thorough=True,
                keyless={provider for provider, key in keys.items() if not key},
            )
            yield suite.registry.suite_id, findings
