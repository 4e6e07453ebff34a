"""`compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli import gating
from counterfoil.cli.options import HomeOption, JsonOption, ServerOption, Status, Target
from counterfoil.errors import InputError

if TYPE_CHECKING:
    from counterfoil.v1.comparison_pb2 import Comparison, Standing


def _renames(option: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in given or []:
        old, _, new = each.partition("=")
        if not (old and new):
            raise InputError(f"{option} {each}: write it as BASELINE_ID=CANDIDATE_ID.")
        if found.setdefault(old, new) != new:
            raise InputError(f"{option} renames {old!r} twice. Keep one.")
    return found


def _show(comparison: "Comparison") -> None:
    from counterfoil.cli import output
    from counterfoil.reports.comparison import comparison_lines, format_cost_per_pass, format_percent
    from counterfoil.reports.safe_text import printable

    old, new = comparison.baseline_run_id, comparison.candidate_run_id
    sides = [
        ("Baseline ", old, comparison.baseline_judgment),
        ("Candidate", new, comparison.candidate_judgment),
    ]
    for label, run_id, judgment in sides if old != new else [("Run", new, comparison.candidate_judgment)]:
        output.say(
            printable(f"{label} {run_id}" + (f", judgment {judgment}" if judgment > 1 else "")), "bold"
        )
    terms = (comparison.execution_mode, comparison.evaluation_profile, comparison.isolation)
    output.say(printable("Mode {}, profile {}, isolation {}".format(*terms)) + "\n")
    k = max(comparison.standings[0].pass_hat_k)

    def row(standing: "Standing") -> list[str | None]:
        return [
            standing.agent_id + (" (baseline)" if standing.run_id != new else ""),
            *(f"{count:,}" for count in (standing.passed, standing.failed, standing.invalid)),
            format_percent(standing.pass_rate),
            *([format_percent(standing.pass_hat_k[k])] if k > 1 else []),
            format_cost_per_pass(standing),
        ]

    headings = ["Agent", ">Pass", ">Fail", ">Invalid", ">Rate", *([f">pass^{k}"] if k > 1 else [])]
    cost = printable(f">{comparison.currency} a pass")
    output.console().print(output.table([*headings, cost], map(row, comparison.standings)))
    gating.show_lines(comparison_lines(comparison))
    output.say()
    for note in comparison.notes:
        output.say(printable(note), "dim")


def compare(
    first: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="The baseline: an id or a folder. Alone, its agents are compared."
        ),
    ],
    second: Annotated[str | None, typer.Argument(metavar="[RUN]", help="The candidate.")] = None,
    rename_case: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="The same case, renamed. May be repeated.")
    ] = None,
    rename_agent: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Pair these two agents, the baseline first. May be repeated."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**63 - 1, metavar="N", help="The bootstrap's. Default: the run's."),
    ] = None,
    min_pass_rate: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Gate: each agent must pass this share of its trials."),
    ] = None,
    margin: gating.MarginOption = None,
    inconclusive: gating.InconclusiveOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Compare two runs, or the agents of one.

    Exits 2, and names each difference, if they were not measured alike. With --margin or
    --min-pass-rate it is a gate on the candidate, and exits 0, 1 or 3.
    """
    from counterfoil.cli import output
    from counterfoil.reports.comparison import comparison_json, comparison_lines, gate_json
    from counterfoil.reports.gate import Policy, decide
    from counterfoil.worker import comparing

    target, policy = Target(home, server), Policy(min_pass_rate, margin, inconclusive)
    cases, agents = _renames("--rename-case", rename_case), _renames("--rename-agent", rename_agent)
    if margin is not None and second is None:
        raise InputError("--margin holds a candidate against a baseline. Name two runs.")
    if inconclusive and margin is None and min_pass_rate is None:
        raise InputError("--inconclusive is about a gate. Add --margin or --min-pass-rate.")
    names = [first] if second is None else [first, second]
    at_hand = [comparing.present_folder(target.find_home(), name) for name in names]
    with target.connect("judge", *([] if all(at_hand) else ["dispatcher"])) as connection:
        *baseline, candidate = (comparing.whole_run(comparing.folder_of(connection, name)) for name in names)
        comparison = comparing.compare_runs(
            connection,
            next(iter(baseline), None),
            candidate,
            renamed_cases=cases,
            renamed_agents=agents,
            seed=seed,
        )
    gate = None if policy == Policy() or comparison.refusals else decide(policy, candidate, comparison)
    if as_json:
        decided = gate and {name: value for name, value in gate_json(gate).items() if name != "comparison"}
        output.print_json(comparison_json(comparison) | {"gate": decided})
    if comparison.refusals:
        raise InputError("\n".join(comparison_lines(comparison)))
    if not as_json:
        _show(comparison)
        if gate:
            gating.show_gate(gate)
    raise typer.Exit(gating.status_of(gate) if gate else Status.PASSED)
