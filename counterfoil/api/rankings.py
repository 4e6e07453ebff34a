"""Opens a contest between runs' outputs, takes votes from people and models, and gives the ranking."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from counterfoil.api.connector import Connector
from counterfoil.api.provider_job import run_provider_job
from counterfoil.api.run_reference import RunRef
from counterfoil.errors import InputError, NotFound
from counterfoil.formats.reviewers import Reviewer
from counterfoil.formats.rubric import Coverage
from counterfoil.guard.job import Job
from counterfoil.guard.providers import select_providers
from counterfoil.identity import record_to_dict, record_to_json
from counterfoil.money import AmountLike, parse_option
from counterfoil.project.evaluation import evaluation_of_run
from counterfoil.project.load import Project
from counterfoil.project.variables import Variables
from counterfoil.ranking.entries import DEFAULT_ASK, contest_of, mean_cost
from counterfoil.ranking.matchups import Matchups
from counterfoil.ranking.results import PanelRanking, panel_rankings
from counterfoil.reports.folder import RunFolder, read_run
from counterfoil.reports.ledger_rows import Row
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.contests import cast_vote, ranking_stub, read_contest, votes_on
from counterfoil.v1 import ranking_pb2
from counterfoil.worker.reviewers.voter import ModelVoter, VotingOutcome
from counterfoil.worker.run_folders import EXPORT_NEEDS, folder_of, read_verified_run

# What a model casts unless it is told how many.
VOTES_PER_AGENT = 50


@dataclass(frozen=True)
class RankingResult:
    contest_id: str
    ask: str
    suite_id: str
    run_ids: list[str]
    currency: str
    # How many different pairs of outputs there are to vote on.
    pairs: int
    notes: list[str]
    # People's first, and then each model's. None without a vote.
    rankings: list[PanelRanking]
    # What a model's voting came to, if this call asked for any.
    model_voting: Row | None = None

    def summary(self) -> dict[str, Any]:
        """All that `rank --json` prints."""
        return asdict(self)

    def records(self) -> list[Row]:
        """A dict for each agent in each ranking."""
        return [
            {"voters": ranking.voters, "model_labelled": ranking.model_labelled, **asdict(agent)}
            for ranking in self.rankings
            for agent in ranking.agents
        ]


class Rankings:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def rank(
        self,
        *runs: RunRef,
        ask: str = DEFAULT_ASK,
        output: str | None = None,
        model: str | None = None,
        provider: str | None = None,
        budget: AmountLike | None = None,
        votes: int | None = None,
    ) -> RankingResult:
        """As `counterfoil rank`. It opens the runs' contest, or finds it again, and gives the ranking so far.

        With a `model` and a `budget`, that model votes first.
        """
        micros = parse_option("--budget", budget)
        if not runs:
            raise InputError("Name at least one run.")
        if model is None and (provider or votes is not None or micros is not None):
            raise InputError("--budget, --provider and --votes are for a model's votes. Add --model.")
        if model is not None and micros is None:
            raise InputError("A model's votes cost money. Say how much they may, as in: --budget 1")
        needs = [*EXPORT_NEEDS, "review", *(["submitter"] if model else [])]
        with self._connector.connect(*needs) as connection:
            paths = [folder_of(connection, os.fspath(run)) for run in runs]
            folders = [read_verified_run(path, needs_media=model is not None) for path in paths]
            projects = {each.manifest.spec.project for each in folders}
            if len(projects) > 1 and not connection.is_pinned:
                raise InputError(
                    "These runs are of several projects. Say whose ranking it is, with --project."
                )
            connection = connection.in_project(projects.pop())
            matchups = _open(connection, folders, ask, output)
            voting = None
            if model is not None and micros is not None:
                wanted = VOTES_PER_AGENT * matchups.size if votes is None else votes
                voting = self._let_model_vote(
                    connection, folders[-1], matchups, model, provider, micros, wanted
                )
            return replace(_result(connection, matchups, folders), model_voting=voting)

    def votes(self, contest_id: str) -> list[Row]:
        """Its votes, oldest first, each with its voter and the digests of what was shown."""
        with self._connector.connect("review", "dispatcher") as connection:
            return [
                record_to_dict(each)
                for each in _votes_in(connection, Matchups(*read_contest(connection, contest_id)))
            ]

    def result(self, contest_id: str) -> RankingResult:
        """Of a contest that is open already."""
        with self._connector.connect(*EXPORT_NEEDS, "review") as connection:
            matchups, folders = Matchups(*read_contest(connection, contest_id)), []
            for run_id in {each.run_id for each in matchups.contest.contestants}:
                try:
                    folders.append(read_run(folder_of(connection, run_id)))
                except NotFound:
                    # It was ranked from a copy of its folder, and keeps the cost that it had then.
                    continue
            own = [each for each in folders if each.manifest.spec.project == matchups.contest.project]
            return _result(connection, matchups, own)

    def _let_model_vote(
        self,
        connection: Connection,
        run: RunFolder,
        matchups: Matchups,
        model: str,
        provider: str | None,
        budget_micros: int,
        wanted: int,
    ) -> Row:
        manifest = run.manifest
        project = (
            evaluation_of_run(connection.home, manifest.run_id, manifest.spec)[0]
            if run.is_open
            else Project.nearest(None)
        )
        entry = _voter_entry(project, model, provider, matchups)
        assert entry.provider
        variables = Variables.read(self._connector.env_file).merged
        guarded = select_providers(
            variables, [], project if entry.provider in project.config.providers else None
        )
        if entry.provider not in guarded.providers.entries:
            raise InputError(
                f"Provider {entry.provider!r} has no key set, or the project lacks it. "
                f"There are: {', '.join(guarded.providers.entries)}."
            )

        def vote(job: Job) -> VotingOutcome:
            self._connector.listener.on_wait(f"{entry.model} is voting, on each pair in both orders...")
            voter = ModelVoter(job, guarded.providers.setup, entry, matchups, partial(cast_vote, connection))
            return voter.vote(_votes_in(connection, matchups), wanted)

        outcome, spent = run_provider_job(
            connection,
            guarded,
            entry.provider,
            vote,
            name_prefix="rank",
            budget_micros=budget_micros,
            on_warning=self._connector.listener.on_warning,
        )
        return {"model": entry.model, **asdict(outcome), **spent}


def _votes_in(connection: Connection, matchups: Matchups) -> list[ranking_pb2.Vote]:
    return matchups.own_votes(votes_on(connection, matchups.contest.topic))


def _voter_entry(project: Project, model: str, provider: str | None, matchups: Matchups) -> Reviewer:
    reviewers = {name: each for name, each in project.config.reviewers.items() if each.model}
    if provider is None and model in reviewers:
        return reviewers[model]
    if not (model and provider):
        known = f", or name one of the project's reviewers: {', '.join(reviewers)}" if reviewers else ""
        raise InputError(f"Say where {model!r} is, as in --provider openai{known}.")
    media = {entry.medium for case in matchups.cases for entry in case.entries}
    senses: dict[Coverage, bool] = {
        "image_seen": bool(media & {"image", "video"}),
        "audio_heard": "audio" in media,
    }
    return Reviewer(
        model=model, provider=provider, perceives=[name for name, needed in senses.items() if needed]
    )


def _open(connection: Connection, runs: Sequence[RunFolder], ask: str, output: str | None) -> Matchups:
    contest, cases = contest_of(runs, ask, output)
    shown = {
        ref.digest for case in cases.cases for ref in (*case.inputs, *(each.output for each in case.entries))
    }
    # A folder may come from another home.
    for run in (each for each in runs if not each.pruned):
        files = (ref for bundle in run.bundles for ref in bundle.artifacts if ref.digest in shown)
        connection.artifacts.put_missing(files, run.files.open)
    contest.cases_digest = connection.artifacts.put(record_to_json(cases))
    opened = ranking_stub(connection).OpenContest(ranking_pb2.OpenContestRequest(contest=contest)).contest
    return Matchups(opened, cases.cases)


def _result(connection: Connection, matchups: Matchups, runs: Sequence[RunFolder]) -> RankingResult:
    contest, by_id = matchups.contest, {run.manifest.run_id: run for run in runs}
    costs = [
        mean_cost(by_id[each.run_id], each.agent_id) if each.run_id in by_id else each.cost_micros
        for each in contest.contestants
    ]
    return RankingResult(
        contest_id=contest.id,
        ask=contest.ask,
        suite_id=contest.suite_id,
        run_ids=list(dict.fromkeys(each.run_id for each in contest.contestants)),
        currency=contest.currency,
        pairs=matchups.pairs,
        notes=list(contest.notes),
        rankings=panel_rankings(matchups, _votes_in(connection, matchups), costs),
    )
