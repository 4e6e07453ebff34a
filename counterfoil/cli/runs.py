"""`runs`, `report` and `inspect`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from counterfoil.cli.options import HomeOption, JsonOption, RunArgument, ServerOption, Status, Target
from counterfoil.errors import InputError

if TYPE_CHECKING:
    from counterfoil.reports.folder import RunFolder
    from counterfoil.reports.verify import Problem
    from counterfoil.reports.views import ListedRun
    from counterfoil.v1.dispatcher_pb2 import Run

_PAGE = 200


def _folder_of(run: str, target: Target) -> Path:
    """A folder that is there needs no service."""
    for folder in (Path(run), target.find_home().run_folder(Path(run).name)):
        if run and folder.is_dir():
            return folder
    if "/" in run:
        raise InputError(f"{run}: there is no such folder.")
    from counterfoil.v1.dispatcher_pb2 import GetRunRequest
    from counterfoil.worker.follow import export_run

    with target.connect("dispatcher") as connection:
        return export_run(connection, connection.dispatcher.GetRun(GetRunRequest(run_id=run)).run)


def _comparison_fault(run: "RunFolder", target: Target) -> str | None:
    """Only a gate with a baseline needs a service."""
    if run.gate is None or not run.gate.HasField("comparison"):
        return None
    from counterfoil.worker.gate.settle import comparison_fault

    with target.connect("judge") as connection:
        return comparison_fault(connection, run)


def _comparison_problems(folder: Path, target: Target) -> Iterator["Problem"]:
    from counterfoil.reports import layout
    from counterfoil.reports.folder import load_run_files
    from counterfoil.reports.verify import Problem, ProblemKind

    files = layout.RunFiles(folder.resolve())
    for number in (layout.FIRST_JUDGMENT, *layout.later_judgment_numbers(files)):
        path = layout.judgment_file(number, layout.GATE)
        if files.exists(path) and (fault := _comparison_fault(load_run_files(files, number), target)):
            yield Problem(path, ProblemKind.INCONSISTENT, fault)


def _newest(target: Target, limit: int) -> list["Run"]:
    from counterfoil.api.tallies import bring_up_to_date
    from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, ListRunsRequest

    found: list[Run] = []
    request = ListRunsRequest(limit=min(limit or _PAGE, _PAGE))
    with target.connect("dispatcher", "judge") as connection:
        while not limit or len(found) < limit:
            page = connection.dispatcher.ListRuns(request)
            if sealed := [run for run in page.runs if run.status == RUN_STATUS_SEALED]:
                bring_up_to_date(connection, sealed)
            found += page.runs
            request.page_token = page.next_token
            if not page.next_token:
                break
    return found[: limit or None]


def _cells(run: "ListedRun") -> list[str | None]:
    counts, money = run.counts, run.money
    numbers = (counts.planned, counts.passed, counts.fail, counts.invalid)
    return [
        run.run_id,
        run.suite_id,
        ("dry run" if run.status == "planned" else run.status)
        + (f", {run.kind}" if run.parent_run_id else ""),
        *(None if number is None else f"{number:,}" for number in numbers),
        *((f"{money.charged} {money.currency}", money.held) if money else (None, None)),
    ]


def runs(
    limit: Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="The newest N. 0: all.")] = 0,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """List runs, newest first."""
    from counterfoil.cli import output
    from counterfoil.reports.views import listed_run

    found = [listed_run(run) for run in _newest(Target(home, server), limit)]
    if as_json:
        output.print_json([run.model_dump() for run in found])
    elif found:
        headings = ["Run", "Suite", "Status", ">Trials", ">Pass", ">Fail", ">Invalid", ">Charged", ">Held"]
        table = output.table(headings, map(_cells, found))
        table.columns[0].no_wrap = True
        output.console().print(table)
    else:
        output.say("There are no runs yet. Start one with: counterfoil eval FILE --budget AMOUNT")


def report(
    run: RunArgument,
    form: Annotated[
        Literal["text", "detail", "markdown", "junit", "html", "json"] | None,
        typer.Option("--format", help="Print this report whole, in place of the verdicts."),
    ] = None,
    judgment: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Which judgment. Default: the latest.")
    ] = None,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Write the folder's reports again, from its records.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Show a run's verdicts, and where its reports are."""
    from counterfoil.cli import evaluation, output
    from counterfoil.reports.comparison import gate_lines
    from counterfoil.reports.folder import read_run
    from counterfoil.reports.layout import GATE, REPORTS
    from counterfoil.reports.safe_text import printable
    from counterfoil.reports.verify import gate_mismatch
    from counterfoil.reports.views import summarize
    from counterfoil.reports.writer import FORMATS, write_reports

    if as_json and form not in (None, "json"):
        raise InputError(f"--json and --format {form} ask for different things. Give one of them.")
    target = Target(home, server)
    folder = read_run(_folder_of(run, target), judgment)
    if fault := gate_mismatch(folder) or _comparison_fault(folder, target):
        raise InputError(f"{folder.report_path(GATE)}: {fault} Restore it from a good copy.")
    names_its_page = not (as_json or form)
    if rewrite or (names_its_page and not folder.report_path(REPORTS["html"]).exists()):
        write_reports(folder)
    if as_json:
        output.print_json(summarize(folder))
    elif form:
        # As bytes, so that a file made from them is UTF-8 in any locale.
        sys.stdout.buffer.write(FORMATS[form](folder).encode())
    else:
        subject = f"{'' if folder.is_open else 'suite '}{folder.manifest.spec.suite_id}"
        output.say(f"Run {folder.manifest.run_id} of {subject}", "bold")
        evaluation.show_verdicts(folder)
        if folder.gate:
            output.say("\n" + "\n".join(map(printable, gate_lines(folder.gate))))
        evaluation.show_report_path(folder)


def inspect(
    run: RunArgument, as_json: JsonOption = False, home: HomeOption = None, server: ServerOption = None
) -> None:
    """Check every byte of a run's folder against its digests, and derive its gates and reports again.

    Exits 1, and names it, if anything was changed, is missing or points outside.
    """
    from counterfoil.cli import output
    from counterfoil.reports.layout import REPORTS
    from counterfoil.reports.safe_text import printable
    from counterfoil.reports.verify import inspect_run

    target = Target(home, server)
    found = inspect_run(folder := _folder_of(run, target))
    # A gate that was edited also puts the reports out of step with it.
    if all(Path(problem.path).name in REPORTS.values() for problem in found.problems):
        found.problems.extend(_comparison_problems(folder, target))
    if as_json:
        output.print_json(asdict(found) | {"ok": not found.problems})
    elif found.problems:
        for problem in found.problems:
            output.say(printable(f"{problem.kind}: {problem.path}: {problem.message}"), "red")
        output.say(
            f"{output.pluralize(len(found.problems), 'problem')} in "
            f"{output.pluralize(found.checked, 'file')}."
        )
    else:
        output.say(f"Run {found.run_id} is whole: all {found.checked:,} files match their digests.", "green")
    raise typer.Exit(Status.FAILED if found.problems else Status.PASSED)
