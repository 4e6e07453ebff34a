"""report.html: one page that needs no network and runs no script."""

import base64
import hashlib
from functools import partial

from markupsafe import Markup

from counterfoil.artifacts.trees import Folder
from counterfoil.reports import facts, leader, participants, tables
from counterfoil.reports.contrasts import gate_lines
from counterfoil.reports.files import excerpt, shown
from counterfoil.reports.folder import JudgedTrial, RunFolder, grouped
from counterfoil.reports.look import stylesheet, templates
from counterfoil.reports.notes import notes
from counterfoil.reports.plot import score_by_cost
from counterfoil.reports.timeline import timeline

# Above this the grid shows verdicts alone, and no video is fetched until it is played.
MOST_TRIALS_IN_A_SMALL_RUN = 12


def html_report(run: RunFolder) -> str:
    style, folder = stylesheet(), Folder(run.path)
    # A later judgment's page stands two folders down.
    to_root = "../../" if run.rejudgment else ""
    environment = templates()
    environment.globals.update(
        run=run,
        spec=run.manifest.spec,
        small=len(run.trials) <= MOST_TRIALS_IN_A_SMALL_RUN,
        shown=partial(shown, folder, to_root=to_root),
        excerpt=partial(excerpt, folder),
    )
    return environment.get_template("report.html").render(
        style=Markup(style),
        policy=Markup(_policy(style)),
        grid=_grid(run),
        results={each.agent_id: each for each in participants.results(run)},
        notes=notes(run),
        gate_lines=gate_lines(run.gate) if run.gate else [],
        plot=score_by_cost(run),
        # A lane's open cases overlap, so they have no one line in time.
        timeline=None if run.is_open else timeline(run),
        terms=facts.terms(run.manifest.spec),
        lead=leader.spell_lead(run),
        participants=tables.participants_table(run),
        disclosures=tables.disclosures(run),
        about=facts.conditions(run),
        outcome=facts.outcome(run),
    )


def _grid(run: RunFolder) -> dict[str, dict[str, list[JudgedTrial]]]:
    """The repetitions of each case by each participant."""
    by_case = grouped(run.trials, lambda trial: trial.judgment.case_id)
    return {case: grouped(trials, lambda trial: trial.judgment.agent_id) for case, trials in by_case.items()}


def _policy(style: str) -> str:
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    # A page opened from disk has no origin of its own, so its neighbours are named by their scheme.
    return (
        f"default-src 'none'; style-src 'sha256-{digest}'; img-src 'self' file:; media-src 'self' file:; "
        "base-uri 'none'; form-action 'none'"
    )
