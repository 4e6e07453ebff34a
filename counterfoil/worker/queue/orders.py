"""A request as it waits in the queue, and the request that a worker makes of it again.

Whatever needs the submitter's person or files is settled before: the budget, the baseline and what is reused.
So a worker decides nothing, and opens no path that an option names.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

from counterfoil.artifacts.trees import checked_tree, place_inside
from counterfoil.errors import Conflict
from counterfoil.identity import canonical_json
from counterfoil.money import to_decimal
from counterfoil.project.evaluation import evaluation_of_run, load_evaluation
from counterfoil.project.load import LocalSuite, Project
from counterfoil.project.operator import Operator
from counterfoil.project.submitted import upload_project
from counterfoil.rpc.connection import Connection
from counterfoil.runner.sandbox.hidden import SUBMITTED_FOLDER
from counterfoil.v1.ledger_pb2 import Reuse
from counterfoil.v1.queue_pb2 import RunClaim, RunOrder
from counterfoil.v1.run_pb2 import RunSpec
from counterfoil.v1.run_terms import OPEN
from counterfoil.worker.create_run import commit_of
from counterfoil.worker.gate.settle import find_baseline
from counterfoil.worker.options import RunOptions, read_options
from counterfoil.worker.requests import RunRequest, checked
from counterfoil.worker.resume import ResumeRequest, checked_resume
from counterfoil.worker.settings import WorkerSettings


def order_of(connection: Connection, request: RunRequest, reuse: Reuse | None) -> RunOrder:
    """All but its budget."""
    project, options = request.project, request.options
    baseline_digest, baseline_run_id = find_baseline(connection, request.suite, options)
    portable = {
        **options,
        "budget": None if request.budget_micros is None else str(to_decimal(request.budget_micros)),
        "baseline": None if options["baseline"] is None else baseline_run_id,
        "reuse": reuse and reuse.run_id,
    }
    order = RunOrder(
        suite_id=request.suite_id,
        is_evaluation=request.suite.registry.is_open,
        providers=project.config.providers,
        options_digest=connection.artifacts.put(canonical_json(portable)),
        agent_ids=request.agent_ids,
        case_ids=request.case_ids,
        kind=request.kind,
        parent_run_id=request.parent_run_id,
        reuse=reuse,
        baseline_digest=baseline_digest,
        baseline_run_id=baseline_run_id,
        source_commit=commit_of(project.root),
    )
    if project.operator:
        home = connection.home.root
        order.project_digest = upload_project(
            project, request.suite, request.agent_ids, home, connection.artifacts
        )
    return order


def _load_submitted(
    connection: Connection, order: RunOrder, settings: WorkerSettings
) -> tuple[Project, LocalSuite]:
    """Loading reads files, and runs none of them."""
    if (operator := Operator.of(connection)) is None:
        raise Conflict("This deployment no longer has keys. Start its submitters with COUNTERFOIL_PROVIDERS.")
    operator = replace(operator, on_worker=True, agent_image=settings.agent_image)
    root = connection.home.root / SUBMITTED_FOLDER
    root.mkdir()
    tree = checked_tree(connection.artifacts.read(order.project_digest), "The submitted project")
    connection.artifacts.write_out(tree.files, root)
    os.chdir(root)
    if order.is_evaluation:
        return load_evaluation(place_inside(root, order.suite_id), operator=operator, root=root)
    project = Project.at(root, operator)
    return project, project.suite(order.suite_id)


def _load_own(connection: Connection, claim: RunClaim, root: Path) -> tuple[Project, LocalSuite]:
    """In place, as its command would."""
    run = claim.run
    if run.evaluation_profile != OPEN:
        project = Project.at(root)
        return project, project.suite(run.suite_id)
    ordered = RunSpec(suite_id=run.suite_id, key_sources=dict.fromkeys(claim.entry.order.providers, ""))
    return evaluation_of_run(
        connection.home, run.run_id, connection.manifest_of(run).spec if run.manifest_digest else ordered
    )


def request_of(
    connection: Connection, claim: RunClaim, settings: WorkerSettings, traceparent: str
) -> RunRequest | ResumeRequest:
    run, order = claim.run, claim.entry.order
    if settings.own_run:
        project, suite = _load_own(connection, claim, settings.own_run.project_root)
    else:
        project, suite = _load_submitted(connection, order, settings)
    if run.manifest_digest:
        return checked_resume(connection, run, project, suite.files)
    agent_ids = project.agent_ids(list(order.agent_ids))
    options = read_options(RunOptions, json.loads(connection.artifacts.read(order.options_digest)))
    # The connection is in the run's project and in its submitter's name already.
    options["project"], options["by"], options["dry_run"] = None, None, False
    request = RunRequest(
        project, suite, options, agent_ids, list(order.case_ids), order.kind, order.parent_run_id
    )
    return checked(replace(request, order=order, traceparent=traceparent))
