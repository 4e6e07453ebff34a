"""A run's gate: frozen with its baseline before the run, and settled after each judgment."""

import os
from collections.abc import Sequence
from dataclasses import replace

from counterfoil.artifacts.trees import Folder, place_inside
from counterfoil.errors import Conflict, InputError
from counterfoil.identity import record_from_json, record_to_json
from counterfoil.paired_stats.inference import Inference
from counterfoil.project.load import LocalSuite, Project
from counterfoil.reports import layout
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.gate import GatePolicy, decide
from counterfoil.reports.measurements import measurement_of, planned_measurement
from counterfoil.reports.writer import write_reports
from counterfoil.rpc.connection import Connection
from counterfoil.v1.comparison_pb2 import CompareRequest, Comparison, Contrast, Gate, Measurement
from counterfoil.v1.dispatcher_pb2 import CreateRunRequest
from counterfoil.v1.ledger_pb2 import GetCohortRequest
from counterfoil.v1.run_pb2 import Manifest, RunSpec, StoppingRule
from counterfoil.worker.gate.baselines import active_baseline
from counterfoil.worker.gate.conditions import policies_of
from counterfoil.worker.options import RunOptions
from counterfoil.worker.run_folders import folder_of, read_verified_run

DEFAULT_MARGIN = 0.05


def requested_policy(options: RunOptions) -> GatePolicy:
    """Checks what was asked for. The baseline is not in it yet."""
    margin, has_baseline = options["margin"], options["baseline"] is not None
    if not has_baseline and options["trigger"] != "scheduled":
        for option, given in (("--margin", margin), ("--rating-margin", options["rating_margin"])):
            if given is not None:
                raise InputError(f"{option} needs a run to be held against. Add --baseline RUN.")
        if options["shared_cases"]:
            raise InputError("--shared-cases needs a run to share them with. Add --baseline RUN.")
    if options["seed"] and not options["until_decided"]:
        raise InputError("--seed orders the cases of a run that may stop early. Add --until-decided.")
    if margin is None and has_baseline:
        margin = DEFAULT_MARGIN
    if options["until_decided"] and options["rating_margin"] is not None:
        raise InputError(
            "--until-decided stops on pass rates, so it may stop too soon for --rating-margin. Give one."
        )
    return replace(GatePolicy.of(options), margin=margin)


def _rating_scales(suite: LocalSuite) -> dict[str, tuple[float, float]]:
    checks = (each.check for expected in suite.expected.values() for each in expected.value.assertions)
    return {
        name: scale for check in checks if (name := check.rating_name) and (scale := check.body.value_range())
    }


def _stopping_rule(policy: GatePolicy, spec: RunSpec) -> StoppingRule:
    if policy.baseline and policy.margin is not None:
        return StoppingRule(baseline_digest=policy.baseline, margin=policy.margin)
    if len(spec.participants) < 2:
        raise InputError("--until-decided needs something to decide. Run two agents, or add --baseline RUN.")
    return StoppingRule()


def find_baseline(connection: Connection, suite: LocalSuite, options: RunOptions) -> tuple[str, str]:
    """The digest of its stored measurement, and its run's id. Both are empty if the run has none."""
    registry = suite.registry
    if options["baseline"] is not None:
        folder = folder_of(connection, os.fspath(options["baseline"]))
        baseline = measurement_of(read_verified_run(folder, needs_media=False))
        return connection.artifacts.put(record_to_json(baseline)), baseline.run_id
    if options["trigger"] == "scheduled" and (
        active := active_baseline(connection, registry.suite_id, registry.suite.version)
    ):
        return active.measurement_digest, active.decision.baseline_promotion.run_id
    return "", ""


def freeze_gate(
    project: Project, suite: LocalSuite, spec: RunSpec, options: RunOptions, baseline_digest: str
) -> None:
    """Writes the gate and the measurement contract into `spec`."""
    policy, registry = replace(requested_policy(options), baseline=baseline_digest or None), suite.registry
    policy.check_ratings(_rating_scales(suite))
    spec.gate_policy = policy.to_text()
    spec.shared_cases = options["shared_cases"]
    if options["until_decided"]:
        spec.until_decided.CopyFrom(_stopping_rule(policy, spec))
        spec.seed = options["seed"]
    if policy.baseline:
        spec.comparison_method = Inference(options["until_decided"]).name
    spec.policies.update(policies_of(project, suite))
    spec.renamed_cases.update(registry.suite.renamed_cases)
    spec.suite_case_count = len(registry.cases)


def _gate_request(baseline: Measurement, candidate: Measurement) -> CompareRequest:
    spec = candidate.spec
    return CompareRequest(
        baseline=baseline,
        candidate=candidate,
        seed=spec.seed,
        margin=GatePolicy.parse(spec.gate_policy).margin,
        shared_cases=spec.shared_cases,
    )


def _refuse_incomparable(
    connection: Connection, baseline_digest: str, planned: Measurement, subject: str
) -> None:
    baseline = connection.artifacts.read_record(baseline_digest, Measurement)
    request = _gate_request(baseline, planned)
    if refusals := connection.comparison.Compare(request).comparison.refusals:
        heading = f"{subject} cannot be compared with {baseline.run_id}:"
        advice = "Nothing was bought. Make a baseline under the same contract, or run without one."
        raise Conflict("\n".join([heading, *(f"  {each}" for each in refusals), advice]))


def check_baseline_before(connection: Connection, request: CreateRunRequest) -> None:
    """A run whose margin could never be decided is not worth buying, so it is never created."""
    policy = GatePolicy.parse(request.spec.gate_policy)
    if policy.baseline is None or not policy.has_margin:
        return
    preview = CreateRunRequest(preview=True)
    preview.MergeFrom(request)
    run = connection.dispatcher.CreateRun(preview).run
    planned = planned_measurement(connection.manifest_of(run))
    # A cohort's boundary is drawn only for its first real run.
    planned.later_cohort |= connection.ledger.GetCohort(GetCohortRequest()).HasField("decision")
    _refuse_incomparable(connection, policy.baseline, planned, "Run refused: it")


def check_baseline(connection: Connection, manifest: Manifest) -> None:
    """The same, for a run that is to be resumed."""
    policy = GatePolicy.parse(manifest.spec.gate_policy)
    if policy.baseline is not None and policy.has_margin:
        _refuse_incomparable(
            connection, policy.baseline, planned_measurement(manifest), f"Run {manifest.run_id}"
        )


def _write(run: RunFolder, path: str, content: bytes) -> None:
    try:
        place_inside(run.path, path).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"{run.path / path}: {error.strerror}. Copy the run to a folder you can write."
        ) from None


def _baseline_of(connection: Connection, run: RunFolder, digest: str) -> Measurement:
    """The folder keeps it, so that a copy can be held against it again in any home."""
    files = Folder(run.path)
    if not (files.exists(layout.BASELINE) and files.ref(layout.BASELINE).digest == digest):
        _write(run, layout.BASELINE, connection.artifacts.read(digest))
    with files.open(layout.BASELINE) as file:
        return record_from_json(file.read(), Measurement)


def settle_gate(connection: Connection, run: RunFolder) -> Gate:
    """Decides the frozen gate. Any but the default is kept in the folder, and enters its reports."""
    policy = GatePolicy.parse(run.manifest.spec.gate_policy)
    connection = connection.in_project(run.manifest.spec.project)
    comparison: Comparison | None = None
    if policy.baseline:
        request = _gate_request(_baseline_of(connection, run, policy.baseline), measurement_of(run))
        request.keep = True
        comparison = connection.comparison.Compare(request).comparison
    gate = decide(policy, run, comparison)
    if policy != GatePolicy() and gate != run.gate:
        _write(run, layout.judgment_file(run.number, layout.GATE), record_to_json(gate))
        write_reports(run.reload(gate.judgment))
    return gate


def _contrasts(comparison: Comparison) -> list[Contrast]:
    return [contrast for each in comparison.pairings for contrast in (each.overall, *each.parts)]


def _counts(comparison: Comparison) -> list[object]:
    """All that it counted, without the words, which another version may have put otherwise."""
    return [
        (comparison.baseline_run_id, bool(comparison.refusals), comparison.unpaired_agent_ids),
        [(each.baseline_agent_id, each.candidate_agent_id, each.changed) for each in comparison.pairings],
        [
            (each.agent_id, each.passed, each.failed, each.invalid, each.pass_rate)
            for each in comparison.standings
        ],
        [(each.baseline_rate, each.candidate_rate, each.difference) for each in _contrasts(comparison)],
    ]


def _conclusions(comparison: Comparison) -> Sequence[object]:
    """Without cost and time, which decide no gate. A charge may be settled after the gate was."""
    return [
        (
            each.interval,
            each.bounds,
            each.conclusion,
            each.better_cases,
            each.worse_cases,
            round(each.p_value, 4),
        )
        for each in _contrasts(comparison)
    ] + [
        (each.baseline, each.candidate, each.bounds, each.conclusion)
        for pairing in comparison.pairings
        for each in pairing.ratings
    ]


def comparison_fault(connection: Connection, run: RunFolder) -> str | None:
    """Has the judge make the gate's comparison again, from the baseline that the folder keeps."""
    assert run.gate is not None
    digest = GatePolicy.parse(run.gate.policy).baseline
    if not (run.files.exists(layout.BASELINE) and run.files.ref(layout.BASELINE).digest == digest):
        return f"the baseline that it was held against is not the one in {layout.BASELINE}."
    with run.files.open(layout.BASELINE) as file:
        baseline = record_from_json(file.read(), Measurement)
    stored = run.gate.comparison
    derived = connection.comparison.Compare(_gate_request(baseline, measurement_of(run))).comparison
    # The bounds that release 0.1.0 drew by resampling stand as it stored them.
    resampled = stored.method.resamples and not run.manifest.spec.comparison_method
    if _counts(derived) != _counts(stored) or not (
        resampled or _conclusions(derived) == _conclusions(stored)
    ):
        return "its comparison is not what the baseline and the judgments give."
    return None
