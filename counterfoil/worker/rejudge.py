"""A new judgment of a sealed run, beside the old. It starts no agent and buys nothing."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from counterfoil import clock
from counterfoil.artifacts.trees import place_inside
from counterfoil.errors import InputError, NotFound
from counterfoil.identity import record_to_json
from counterfoil.project.evaluation import is_evaluation_file, load_evaluation
from counterfoil.project.load import LocalSuite, Project
from counterfoil.reports import layout
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.safe_text import pluralize
from counterfoil.reports.writer import write_reports
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.rpc.reviews import each_review
from counterfoil.v1.comparison_pb2 import Rejudgment
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, GetRunRequest
from counterfoil.v1.judge_pb2 import JudgeBundleRequest, Judgment, PlanCasesRequest
from counterfoil.v1.review_pb2 import REVIEW_STATUS_WAITING, ListReviewsRequest, Review
from counterfoil.v1.run_pb2 import Evidence
from counterfoil.worker.comparing import folder_of, present_folder, whole_run
from counterfoil.worker.create_run import upload_suite
from counterfoil.worker.gate import settle
from counterfoil.worker.semantic_judge.run import carry_over
from counterfoil.worker.suite_changes import suite_changes


def suite_at(path: Path, suite_id: str) -> LocalSuite:
    """`path` is a suite's file, or a project's folder that has the suite `suite_id`."""
    if path.is_dir() and (path / suite_id).is_file():
        path /= suite_id
    if is_evaluation_file(path):
        return load_evaluation(path)[1]
    if path.is_dir():
        return Project.at(path).suite(suite_id)
    if not (path.is_file() and path.suffix == ".yaml"):
        raise InputError(
            f"{path} is neither a suite's file, such as suites/{suite_id}.yaml, nor a project's folder."
        )
    return Project.nearest(str(path)).suite(str(path))


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Two reviews answered at once must give two judgments, the later with both answers."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _later_reviews(connection: Connection, run: RunFolder) -> list[Review]:
    """The folder has those that were used before, and this home may have more."""
    waiting = {
        each.id for lane in run.bundles for each in lane.reviews if each.status == REVIEW_STATUS_WAITING
    }
    if not waiting:
        return []
    known = [*(run.rejudgment.later_reviews if run.rejudgment else [])]
    known += each_review(connection, ListReviewsRequest(run_id=run.manifest.run_id))
    answered = {
        each.id: each for each in known if each.id in waiting and each.status != REVIEW_STATUS_WAITING
    }
    return list(answered.values())


def _judge(connection: Connection, run: RunFolder, made: Rejudgment) -> list[Judgment]:
    evidence = run.files.read(layout.EVIDENCE, Evidence)
    connection.artifacts.put_missing([*evidence.bundles, *evidence.artifacts], run.files.open)
    found: dict[str, Judgment] = {}
    for bundle in evidence.bundles:
        request = JudgeBundleRequest(
            bundle_digest=bundle.digest,
            suite_digest=made.suite_digest,
            suite_id=made.suite_id,
            later_reviews=made.later_reviews,
        )
        found |= {each.trial_id: each for each in connection.judge.JudgeBundle(request).judgments}
    return [found[planned.trial_id] for planned in run.manifest.trials]


def _keep(run: RunFolder, made: Rejudgment) -> None:
    """Whole, or not at all."""
    judgments = place_inside(run.path, layout.JUDGMENTS)
    try:
        judgments.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=run.path, prefix=".writing-") as scratch:
            draft = Path(scratch) / str(made.number)
            draft.mkdir()
            (draft / layout.REJUDGMENT).write_bytes(record_to_json(made))
            draft.rename(judgments / draft.name)
    except OSError as error:
        raise InputError(f"{judgments}: {error.strerror}. Copy the run to a folder you can write.") from None


def _rejudge(connection: Connection, run: RunFolder, made: Rejudgment) -> RunFolder:
    """`made` has the suite, the later reviews and the reason. This fills in the rest."""
    manifest = run.manifest
    try:
        with plain_errors():
            connection.artifacts.read(made.suite_digest)
    except NotFound:
        raise NotFound(
            f"This home does not have the suite of run {manifest.run_id}, and a run's folder never does.\n"
            f"Name its file with: --suite suites/{made.suite_id}.yaml"
        ) from None
    now = connection.judge.PlanCases(PlanCasesRequest(suite_digest=made.suite_digest, suite_id=made.suite_id))
    made.notes.extend(suite_changes(manifest.spec, now.cases))
    made.judgments.extend(_judge(connection, run, made))
    made.format, made.run_id, made.number = layout.FORMAT, manifest.run_id, run.number + 1
    made.judged_at.CopyFrom(clock.stamp())
    made.scorer.CopyFrom(now.scorer)
    _keep(run, made)
    run.files.records[layout.judgment_file(made.number, layout.REJUDGMENT)] = made
    judged = carry_over(run, run.again())
    write_reports(judged)
    settle.settle(connection, judged)
    return judged.again()


def rejudge(connection: Connection, folder: Path, suite_path: Path | None = None) -> RunFolder:
    """By the given suite, or else by the one that the run was made with."""
    with _alone_in(folder):
        run = whole_run(folder)
        spec = run.manifest.spec
        made = Rejudgment(why="It was asked for.", suite_id=spec.suite_id, suite_digest=spec.suite_digest)
        if suite_path:
            suite = suite_at(suite_path, spec.suite_id)
            made.suite_id, made.suite_digest = suite.registry.suite_id, upload_suite(connection, suite)
        if made.suite_digest != spec.suite_digest:
            made.why = "It was asked for, with a changed suite."
        made.later_reviews.extend(_later_reviews(connection, run))
        return _rejudge(connection, run, made)


def rejudge_after_review(connection: Connection, run_id: str) -> RunFolder | None:
    """None if the run is not sealed, or if its latest judgment awaits none of the answers that there are."""
    unexported = present_folder(connection.home, run_id) is None
    if (
        unexported
        and connection.dispatcher.GetRun(GetRunRequest(run_id=run_id)).run.status != RUN_STATUS_SEALED
    ):
        return None
    folder = folder_of(connection, run_id)
    with _alone_in(folder):
        run = whole_run(folder)
        later = _later_reviews(connection, run)
        awaited = {each for judgment in run.judgments for each in judgment.awaited_review_ids}
        if not (fresh := awaited.intersection(review.id for review in later)):
            return None
        # An answer must not undo a correction of the suite.
        latest = run.rejudgment or run.manifest.spec
        made = Rejudgment(
            why=f"It follows the answer to {pluralize(len(fresh), 'review')}.",
            suite_id=latest.suite_id,
            suite_digest=latest.suite_digest,
            later_reviews=later,
        )
        return _rejudge(connection, run, made)
