"""A deployment on PostgreSQL with TLS, where one team has records of every kind and another has none.

Every call and every page is tried with the second team's credential on the first team's records.
"""

import re
import sys
from contextlib import ExitStack
from copy import deepcopy
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import grpc
import httpx
import psutil
import pytest
import yaml
from google.protobuf.message_factory import GetMessageClass

from counterfoil import tenancy
from counterfoil.errors import InputError
from counterfoil.identity import digest_of_bytes, record_from_json
from counterfoil.reports.folder import read_run
from counterfoil.reports.measurements import measurement_of
from counterfoil.rpc.channels import blocking_channel
from counterfoil.serving.auth.console_tokens import ConsoleRole, Tokens
from counterfoil.serving.auth.issuing import Keyring
from counterfoil.serving.auth.roles import IN_PROJECT
from counterfoil.v1.run_pb2 import Evidence, Manifest
from counterfoil_console.app import ROUTERS
from scripts.local_servers import free_port
from tests.service.serving.test_access import DENIED, HOSTS, METHODS, Guarded
from tests.support import cli
from tests.support.evaluations import GENERATE, VIDEO_MODEL, Evaluation, painter, providers_at
from tests.support.ledger import LedgerClient, call_model, decision, said
from tests.support.services import ServiceProcess

OK = grpc.StatusCode.OK
# Not there, taken, or not allowed. A malformed request would prove nothing.
TURNED_DOWN = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION, DENIED)
ORDER = {"suite_id": "ads", "options_digest": "any"}
# It buys through its own proxy, and asks for the result at the one whose port it is given.
FOLLOWS_ELSEWHERE = """
import os, sys, fal_client, httpx
task = fal_client.submit(sys.argv[1], {"prompt": "waves", "duration": "5"})
http = httpx.Client(proxy=os.environ["HTTPS_PROXY"].rpartition(":")[0] + ":" + sys.argv[2], timeout=None)
statuses = {}
while "COMPLETED" not in statuses:
    statuses[http.get(task.status_url).json()["status"]] = True
print(*statuses, *http.get(task.response_url).json())
"""
RUNNERS_CALLS = ("RunnerService/Connect", "LauncherService/HoldSeat")


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres):
    """With two submitters. Commands reach the first."""
    root, database, second = (
        tmp_path_factory.mktemp("projects"),
        postgres.new_database(),
        f"127.0.0.1:{free_port()}",
    )

    def env_of(name, address):
        replicas = {"COUNTERFOIL_SUBMITTER_ADDRESS": f"{address},{second}"} if name == "submitter" else {}
        return {"COUNTERFOIL_DATABASE": database} | replicas

    with ExitStack() as stack:
        guarded = Guarded(root, stack, env_of)
        guarded.replica = ServiceProcess(
            "submitter", root, env=guarded.services["submitter"].env, listen=second, state=root / "second"
        )
        stack.callback(guarded.replica.launch().kill)
        guarded.keyring.update({"nora": "person"}, project="north")
        cli.counterfoil("credentials", guarded.keyring.root, "--person", "sam", "--project", "south")
        with blocking_channel(second, "submitter", guarded.nobody) as channel:
            grpc.channel_ready_future(channel).result(120)
        yield guarded


def call(deployment, caller, name, project=None, **fields):
    """Its status, and its first response."""
    short, identity, method = name.partition("Service")[0], deployment.identity(caller), METHODS[name]
    host = HOSTS.get(short, short.lower()).split()[0]
    channel = deployment.channel(host, identity.as_runner() if name in RUNNERS_CALLS else identity)
    request = GetMessageClass(method.input_type)(**fields).SerializeToString()
    responses = channel.stream_stream(f"/counterfoil.v1.{name}")(
        iter([request]), metadata=tenancy.Tenant(project).to_metadata()
    )
    try:
        return OK, GetMessageClass(method.output_type).FromString(next(responses))
    except grpc.RpcError as error:
        return error.code(), None
    finally:
        responses.cancel()


def ledger_of(deployment, caller, person=""):
    stub = vars(deployment.ledger(deployment.identity(caller)))
    transact = deployment.ledger(deployment.identity("submitter")).Transact
    client = LedgerClient(
        SimpleNamespace(**stub | {"Transact": transact}), deployment.services["ledger"].store
    )
    return client.in_project(None, person)


def commands_of(deployment, caller, folder, provider):
    """An evaluation's folder, in which commands reach the deployment under that credential."""
    evaluation = Evaluation(folder, provider, folder / "home")
    evaluation.env["COUNTERFOIL_CREDENTIALS"] = deployment.keyring.folder_of(caller)
    flags = ("--server", deployment.addresses["dispatcher"], "--home", evaluation.home)
    evaluation.start = lambda *words: cli.start(*flags, *words, cwd=folder, env=evaluation.env)
    return evaluation


@pytest.fixture(scope="module")
def north(deployment, provider, tmp_path_factory):
    def ask(name, **fields):
        status, response = call(deployment, "nora", name, **fields)
        assert status == OK, name
        return response

    # The file names no project. The credential does.
    evaluation = commands_of(deployment, "nora", tmp_path_factory.mktemp("north"), provider)
    evaluation.write(
        1, {"mine": painter("best_of_three"), "alone": GENERATE}, checks=[{"judged": "It is a picture."}]
    )
    run_id = evaluation.run("--min-pass-rate", 0.5, expect=3).run_id
    evaluation("rank", run_id)
    measurement = measurement_of(read_run(evaluation.home / "runs" / run_id))
    run, store = ask("DispatcherService/GetRun", run_id=run_id).run, deployment.services["ledger"].store
    manifest = record_from_json(store.read(run.manifest_digest), Manifest)
    (contest,) = ask("RankingService/ListContests").contests
    promotion = decision(
        baseline_promotion={"run_id": run_id, "suite_id": run.suite_id}, decided_at={"seconds": 1}
    )
    ask("ComparisonService/PromoteBaseline", baseline={"decision": promotion})
    ask("ComparisonService/Compare", candidate=measurement, keep=True)

    ledger = ledger_of(deployment, "nora")
    job = ledger.job("nightly", freeze_channel=True)
    bought = ask("LedgerService/ListSubmissions").submissions[0]
    asked = {name: getattr(bought.request, name) for name in ("setup_digest", "stored_digest")}
    model_call = call_model(ledger, job).model_call
    ledger.receipt(ledger.send(job, **asked), "account_rejected")
    ledger.claim(job, "refused")
    ledger.do(visit={"id": "visit", "session_id": job.id, "host": "example.test:443"})
    ledger_of(deployment, "ana").set_budget(10**8, owner="project:north")

    attached = deployment.channel("submitter", deployment.identity("nora")).unary_stream(
        "/counterfoil.v1.SubmitterService/Attach"
    )(
        GetMessageClass(METHODS["SubmitterService/Attach"].input_type)(
            binding_id="theirs", setup_digest=manifest.spec.setup_digest
        ).SerializeToString()
    )
    next(attached)
    yield SimpleNamespace(
        run=run,
        manifest=manifest,
        bundle=record_from_json(store.read(run.evidence_digest), Evidence).bundles[0].digest,
        contest=contest,
        review=ask("ReviewService/ListReviews").reviews[0],
        bought=bought,
        job=job,
        model_call=model_call,
        freeze=ledger.freezes()[0],
        promotion=promotion,
        measurement=measurement,
        queued=ask("QueueService/SubmitRun", key="nightly", order=ORDER).run.run_id,
    )
    attached.cancel()


def reads(north):
    """Calls that show the first team something."""
    run, review, output = {"run_id": north.run.run_id}, north.review.id, north.bought.outputs[0].digest
    listings = "Entries Spending Decisions Freezes Refusals ModelCalls Visits Submissions Budgets"
    return {f"LedgerService/List{each}": {} for each in listings.split()} | {
        "ArtifactService/Download": {"digest": output},
        "ArtifactService/DownloadSmall": {"digests": [north.run.manifest_digest]},
        "ComparisonService/ListComparisons": {},
        "ComparisonService/ListBaselines": {},
        "DispatcherService/GetRun": run,
        "DispatcherService/ListRuns": {},
        "DispatcherService/ListEvents": run,
        "DispatcherService/GetProgress": run,
        "JudgeService/CountVerdicts": {"run_ids": [north.run.run_id], "with_trials": True},
        "JudgeService/ListCaseHistory": {"case_id": "s1"},
        "JudgeService/ListJudgments": run,
        "JudgeService/ListJudgmentFiles": run,
        "JudgeService/PlanCases": {
            "suite_digest": north.manifest.spec.suite_digest,
            "suite_id": north.run.suite_id,
        },
        "LedgerService/Summarize": {},
        "LedgerService/GetBalances": {},
        "LedgerService/GetTotals": run,
        "LedgerService/GetCohort": {"cohort_id": north.run.cohort_id},
        "LedgerService/GetSubmission": {"id": north.bought.id[:-2]},
        "LedgerService/AwaitSubmissions": {"filter": run, "at_least": 1},
        "RankingService/ListContests": {},
        "ReviewService/AwaitReview": {"review_id": review},
        "ReviewService/ListReviews": {},
        "ReviewService/WatchReviews": {},
        "SubmitterService/GetAccess": {"binding_id": "theirs", "session_token": "any"},
    }


def turned_down(north, evidence, own_setup):
    """Calls that would use or change the first team's records."""
    spec, run_id, review = north.manifest.spec, north.run.run_id, {"review_id": north.review.id}
    suite = {"suite_digest": spec.suite_digest, "suite_id": spec.suite_id}
    purchase, account = (
        {"binding_id": "ours", "submission_id": north.bought.id},
        {"binding_id": "theirs", "provider": "openai"},
    )

    asked_again = deepcopy(north.review.question)
    asked_again.round_id = "again"
    asked_again.ClearField("project")

    def decided(**terms):
        return {"decision": decision(evidence_digest=evidence, **terms)}

    cohort = {
        "code": "ABANDON_OLD_RECOVERY_START_FRESH_COHORT",
        "source_cohort_id": north.run.cohort_id,
        "participants": ["mine", "alone"],
    }
    return {
        "ComparisonService/PromoteBaseline": {"baseline": {"decision": north.promotion}},
        "DispatcherService/CreateRun": {"key": "k", "spec": suite | {"config_digest": spec.config_digest}},
        "DispatcherService/PreviewRerun": {"spec": suite | {"parent_run_id": run_id, "kind": "rerun_failed"}},
        "DispatcherService/BeginCohort": decided(new_cohort=cohort),
        "JudgeService/JudgeBundle": suite | {"bundle_digest": north.bundle},
        "JudgeService/KeepJudgmentFiles": {"judgment": {"run_id": run_id, "number": 2}},
        "LauncherService/HoldSeat": {},
        "LedgerService/OpenSession": {
            "session": {
                "id": "s",
                "kind": "SESSION_KIND_GUARD",
                "run_id": "j",
                "authorization_id": north.job.authorization_id,
            }
        },
        "LedgerService/Resolve": decided()
        | {"model_call_id": north.model_call.id, "resolution": "RESOLUTION_NOT_BOUGHT"},
        "LedgerService/SettleFromBill": decided()
        | {"provider": "openai", "charges": [{"record_id": north.bought.id}]},
        "LedgerService/Unfreeze": decided() | {"freeze_ids": [north.freeze.id]},
        "LedgerService/RecordDecision": decided(
            project="north", withdrawal={"run_id": run_id, "agent_id": "mine"}
        ),
        "LookupService/SearchTasks": purchase,
        "LookupService/FetchTask": purchase | {"task_id": "task"},
        "LookupService/ReadBill": account,
        "QueueService/ReopenRun": {"run_id": north.queued, "queued": True},
        "QueueService/CancelRun": {"run_id": north.queued},
        "QueueService/RenewClaim": {"run_id": north.queued, "claim_id": "claim"},
        "RankingService/OpenContest": {
            "contest": {"ask": "Which?", "cases_digest": north.contest.cases_digest}
        },
        "RankingService/CastVote": {"vote": {"contest_id": north.contest.id}},
        "ReviewService/ReportFailure": review | {"failure": "No.", "ordinal": 1},
        "ReviewService/Decide": review,
        "ReviewService/RequestReview": {"question": asked_again},
        "RunnerService/Connect": {"hello": {"run_id": run_id, "binding_id": "ours"}},
        "SubmitterService/Attach": {"binding_id": "theirs", "setup_digest": own_setup},
        "SubmitterService/Generate": account | {"check_only": True},
        "SubmitterService/Probe": account,
        "SubmitterService/Fetch": purchase,
    }


def kept_to_itself(north):
    """Calls that succeed, in the caller's own project."""
    consent = {"subject": "job:nightly", "currency": "USD", "total_micros": 10**9}
    return {
        "ArtifactService/FindMissing": {"digests": [north.run.manifest_digest]},
        "ArtifactService/Upload": {"chunk": b"ours"},
        "ComparisonService/Compare": {"candidate": north.measurement, "keep": True},
        "DispatcherService/Locate": {},
        "LedgerService/Authorize": {"decision": decision(), "authorization": consent},
        "LedgerService/CloseSession": {"session_id": north.job.id},
        "QueueService/SubmitRun": {"key": "nightly", "order": ORDER},
        "QueueService/ClaimRun": {"run_id": north.queued, "claim_id": "claim"},
        "QueueService/ReleaseClaim": {
            "run_id": north.queued,
            "claim_id": "claim",
            "state": "QUEUE_STATE_DONE",
        },
        "SubmitterService/GetOperatorProviders": {},
        "RankingService/ListVotes": {"topic": north.contest.topic},
        "ReviewService/ClaimAnnouncement": {"review_id": north.review.id, "key": "ours"},
        "ReviewService/RevokeReviews": {
            "run_id": north.run.run_id,
            "agent_id": north.review.question.agent_id,
            "why": "No.",
            "review_ids": [north.review.id],
        },
        "SubmitterService/Drain": {"binding_id": "theirs"},
    }


def test_no_call_reads_or_changes_another_projects_records(deployment, north):
    def seen_by(caller):
        return {name: call(deployment, caller, name, **fields) for name, fields in reads(north).items()}

    before, seen = seen_by("nora"), seen_by("sam")
    assert [name for name, (_, response) in before.items() if not (response and response.ByteSize())] == []
    assert {name: status for name, (status, _) in seen.items() if status not in (OK, *TURNED_DOWN)} == {}
    assert [name for name, (_, response) in seen.items() if response and response.ByteSize()] == []

    setup = deployment.services["ledger"].store.read(north.manifest.spec.setup_digest)
    own = call(deployment, "sam", "ArtifactService/Upload", chunk=setup)[1].digest
    refused, harmless = turned_down(north, own, own), kept_to_itself(north)
    # A call that is opened to limited credentials needs a row in one of the three tables.
    assert sorted([*before, *refused, *harmless]) == sorted(IN_PROJECT)
    claim = {"run_id": north.queued, "claim_id": "claim"}
    assert call(deployment, "nora", "QueueService/ClaimRun", **claim)[1].HasField("claim")
    statuses = {name: call(deployment, "sam", name, **fields)[0] for name, fields in refused.items()}
    assert {name: status for name, status in statuses.items() if status not in TURNED_DOWN} == {}
    answers = {name: call(deployment, "sam", name, **fields) for name, fields in harmless.items()}
    assert {name: status for name, (status, _) in answers.items() if status != OK} == {}
    assert answers["ArtifactService/FindMissing"][1].digests == [north.run.manifest_digest]
    assert not answers["ReviewService/ClaimAnnouncement"][1].granted
    assert answers["QueueService/SubmitRun"][1].run.project == "south"
    assert not answers["QueueService/ClaimRun"][1].HasField("claim")
    assert call(deployment, "nora", "QueueService/RenewClaim", **claim)[0] == OK
    assert seen_by("nora") == before


def test_a_limited_credential_names_no_other_project_and_makes_no_other_call(deployment):
    assert {call(deployment, "sam", name, "north")[0] for name in METHODS} == {DENIED}
    assert {call(deployment, "sam", name, "")[0] for name in METHODS} == {DENIED}
    assert {call(deployment, "sam", name)[0] for name in METHODS.keys() - IN_PROJECT} == {DENIED}
    assert "LedgerService/SetBudget" not in IN_PROJECT
    for name in ("SubmitterService/Generate", "SubmitterService/GetAccess"):
        assert call(deployment, "sam", name, session_id="theirs")[0] == DENIED


def test_a_limited_credential_spends_in_its_own_name_and_with_its_own_keys(deployment, north):
    deployment.keyring.update({"wes": "person"}, project="west")
    ledger_of(deployment, "ana").set_budget(50, owner="person:wes")
    as_another = ledger_of(deployment, "wes", person="ana")
    job = as_another.job()
    assert (job.project, job.person, said(as_another.claim(job))) == ("west", "wes", "OVER_SHARED_BUDGET")

    token = "a token"
    as_another.open(
        kind="SESSION_KIND_GUARD", binding_id="theirs", token_digest=digest_of_bytes(token.encode())
    )
    access = call(deployment, "nora", "SubmitterService/GetAccess", binding_id="theirs", session_token="any")[
        1
    ].access
    through = access.direct_url.rpartition("/")[0]
    assert "no live session" in httpx.get(f"{through}/{token}/api.openai.com/v1/models", trust_env=False).text


def test_no_page_shows_another_projects_records(deployment, north, tmp_path):
    tokens, run_id, output = Tokens(tmp_path / "tokens"), north.run.run_id, north.bought.outputs[0].digest
    env = {"COUNTERFOIL_CREDENTIALS": deployment.keyring.folder_of("console")}
    words = ("ui", "--port", 0, "--home", tmp_path, "--server", deployment.addresses["dispatcher"])
    url, _, unlimited = cli.start(*words, env=env).stdout.readline().split()[1].partition("/?token=")
    values = {
        "run_id": run_id,
        "trial_id": north.manifest.trials[0].trial_id,
        "case_id": "s1",
        "form": "json",
        "path": "manifest.json",
        "submission_id": north.bought.id,
        "call_id": north.model_call.id,
        "review_id": north.review.id,
        "contest_id": north.contest.id,
        "digest": output,
        "name": "picture.png",
        "token": "ballot",
    }
    routes = [route.path for router in ROUTERS for route in router.routes if "GET" in route.methods]
    paths = [re.sub(r"\{(\w+)(:path)?\}", lambda name: values[name[1]], each) for each in routes]
    paths.append("/ledger/jobs/nightly")
    secrets = (
        run_id,
        north.bought.id,
        north.model_call.id,
        north.review.id,
        north.contest.id,
        "PNG",
        "project north",
    )

    def showing(token, **query):
        found = set()
        with httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=None
        ) as http:
            for path in paths:
                page = http.get(
                    path, params=query | ({"a": run_id, "b": run_id} if "statistics" in path else {})
                )
                assert page.status_code < 500, path
                if page.is_success and (any(each in page.text for each in secrets) or output in path):
                    found.add(path)
        return found

    # The first team goes first, so that the console's caches have all of it.
    theirs = showing(tokens.create("nora", ConsoleRole.OPERATOR, "north"))
    assert {"/runs", "/ledger", "/reviews", "/api/admin/eval-runs", f"/files/{output}/picture.png"} < theirs
    limited = tokens.create("sam", ConsoleRole.OPERATOR, "south")
    assert (
        showing(limited) == showing(limited, project="north") == showing(unlimited, project="south") == set()
    )
    page = httpx.get(f"{url}/runs", headers={"Authorization": f"Bearer {unlimited}"}, trust_env=False)
    assert 'href="?project=north"' in page.text


def test_one_submitter_polls_a_task_and_the_other_takes_over_when_it_dies(deployment, provider, tmp_path):
    def callers_of_the_provider():
        port = urlsplit(provider.url).port
        return [
            any(
                each.raddr and each.raddr.port == port
                for each in psutil.Process(one.process.pid).net_connections()
            )
            for one in (first, deployment.replica)
        ]

    deployment.keyring.update({"eve": "person"}, project="east")
    first, evaluation = deployment.services["submitter"], commands_of(deployment, "eve", tmp_path, provider)
    (tmp_path / "counterfoil.yaml").write_text(yaml.safe_dump({"providers": providers_at(provider.url)}))

    provider.reset()
    provider.fault(action="stall_task")
    other_proxy = (deployment.replica.settings.state / "proxy-port").read_text().strip()
    command = (
        "guard",
        "--budget",
        1,
        "--",
        sys.executable,
        "-c",
        FOLLOWS_ELSEWHERE,
        VIDEO_MODEL,
        other_proxy,
    )
    following = evaluation.start(*command)
    # By then each replica has been through the unsettled purchases more than once.
    provider.wait_for("poll", 30)
    # An idle connection is closed after a second, so the poller's is sure to be there only now.
    assert callers_of_the_provider() == [True, False]
    provider.release()
    assert "IN_QUEUE COMPLETED video" in cli.finish(following).stdout
    assert not callers_of_the_provider()[1]

    evaluation.start(*command)
    provider.wait_for("poll", len(provider.requests("poll")) + 5)
    first.kill()
    provider.release()
    ledger = ledger_of(deployment, "eve")
    cli.eventually(lambda: ledger.call("AwaitSubmissions", until_settled=True, wait_seconds=20).reached)
    followed, bought = ledger.call("ListSubmissions").submissions
    assert not followed.poller_id
    assert bought.poller_id not in ("", bought.sender_id)
    assert call(deployment, "eve", "ArtifactService/Download", digest=bought.outputs[0].digest)[0] == OK
    assert len(provider.bill()) == 2
    first.launch()


def test_a_credential_keeps_its_limit_until_it_is_revoked(tmp_path):
    keyring = Keyring(tmp_path / "keys")
    keyring.update({"nora": "person"}, project="north")
    for added, project, words in (
        ({"nora": "person"}, "south", "--revoke nora"),
        ({"bo": "person"}, "default", "default project"),
        ({"console": "person"}, "north", "every project"),
        ({}, "north", "callers that are added"),
    ):
        with pytest.raises(InputError, match=words):
            keyring.update(added, project=project)
    rotated = keyring.update({"nora": "person"}, overlap=timedelta(hours=1))
    assert [each.project for each in rotated if each.name == "nora"] == ["north"] * 2
