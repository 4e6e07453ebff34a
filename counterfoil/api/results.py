"""What a run and a comparison give a Python caller. Amounts are Decimal, and what is unknown is None."""

import io
import os
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from counterfoil.artifacts.trees import place_inside
from counterfoil.errors import Conflict, InputError
from counterfoil.money import to_decimal
from counterfoil.reports import layout, stats
from counterfoil.reports.comparison import (
    clause_lines,
    comparison_json,
    comparison_lines,
    gate_json,
    gate_lines,
)
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.reports.formatting import verdict_word
from counterfoil.reports.gate import PASS, GatePolicy, counts_as, decide
from counterfoil.reports.render.terminal import verdicts
from counterfoil.reports.safe_text import printable
from counterfoil.reports.views import listed_run, summarize, trial_view
from counterfoil.v1.comparison_pb2 import Comparison, Gate
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.worker.dry_run import DryRun

if TYPE_CHECKING:
    import pandas

_TEXT_WIDTH = 110
_VERDICTS = ("pass", "fail", "invalid")


def _counted_otherwise(gate: Gate) -> list[str]:
    outcome = counts_as(gate)
    return [] if outcome == gate.outcome else [f"As was asked, that counts as a {outcome}."]


@dataclass(frozen=True, eq=False, repr=False)
class RunResult:
    """A judged run, or else a dry or a detached one, which has no folder, verdicts or charges."""

    run_id: str
    suite_id: str
    # What its gate counts as: pass, fail or inconclusive. By default every trial must pass.
    outcome: str | None
    # Trials by `planned`, `pass`, `fail` and `invalid`.
    counts: dict[str, int | None]
    currency: str
    charged: Decimal | None
    # The most that purchases with no confirmed charge can still cost.
    held: Decimal | None
    # Those two, and what the answers that it reused had cost.
    cost: Decimal | None
    # The records behind these, from which the command line prints. They are no part of the API.
    source: RunFolder | DryRun | Run = field(repr=False)
    gate: Gate | None = field(repr=False, default=None)

    @classmethod
    def of_folder(cls, folder: RunFolder, gate: Gate | None = None) -> "RunResult":
        spec, spent = folder.manifest.spec, stats.spending(folder.bundles)
        # A folder keeps any gate but the default one.
        gate = gate or folder.gate or decide(GatePolicy.parse(spec.gate_policy), folder, None)
        tally = Counter(verdict_word(each) for each in folder.judgments)
        counts = {"planned": len(folder.trials), **{name: tally[name] for name in _VERDICTS}}
        charged, held = to_decimal(spent.charged), to_decimal(spent.held)
        return cls(
            folder.manifest.run_id,
            spec.suite_id,
            counts_as(gate),
            {**counts},
            spec.currency,
            charged,
            held,
            to_decimal(spent.cost),
            folder,
            gate,
        )

    @classmethod
    def of_dry_run(cls, plan: DryRun) -> "RunResult":
        manifest = plan.manifest
        counts = {"planned": len(manifest.trials), **dict.fromkeys(_VERDICTS)}
        return cls(
            manifest.run_id,
            manifest.spec.suite_id,
            None,
            counts,
            manifest.spec.currency,
            None,
            None,
            None,
            plan,
        )

    @classmethod
    def of_detached(cls, run: Run) -> "RunResult":
        counts = {"planned": run.tally.planned, **dict.fromkeys(_VERDICTS)}
        return cls(run.run_id, run.suite_id, None, counts, run.currency, None, None, None, run)

    def __repr__(self) -> str:
        """One line, which is all that a failed `assert` shows, so it says why the gate did not pass."""
        if isinstance(self.source, Run):
            return f"<detached run {self.run_id}: {self.counts['planned']} trials>"
        if isinstance(self.source, DryRun):
            plan = self.summary()
            size = f"{self.counts['planned']} trials, greatest cost {plan['greatest_cost']}"
            return f"<dry run {self.run_id}: {'. '.join(filter(None, (size, plan['warning'])))}>"
        clauses = self.gate.clauses if self.gate else ()
        unmet = (f"{each.agent_id or each.name}: {each.detail}" for each in clauses if each.outcome != PASS)
        return printable(
            " ".join([f"<run {self.run_id}: {self.outcome}, charged {self.charged}.", *unmet]) + ">"
        )

    def __str__(self) -> str:
        """The verdicts and the gate, as the command line shows them."""
        if not isinstance(self.source, RunFolder):
            return repr(self)
        text = io.StringIO()
        Console(file=text, width=_TEXT_WIDTH, force_jupyter=False, color_system=None).print(
            verdicts(self.source)
        )
        gate = map(printable, gate_lines(self.gate) + _counted_otherwise(self.gate)) if self.gate else ()
        return "\n".join([text.getvalue().rstrip(), "", *gate])

    def __fspath__(self) -> str:
        """So that it can stand wherever a run's folder can, as in `baseline=`."""
        return os.fspath(self.path)

    @property
    def passed(self) -> bool:
        """Whether the command line would exit 0 for its verdicts."""
        return self.outcome == PASS

    @property
    def folder(self) -> RunFolder:
        if isinstance(self.source, DryRun):
            raise Conflict(f"Run {self.run_id} is a dry run, so it has no folder.")
        if isinstance(self.source, Run):
            raise Conflict(f"Run {self.run_id} was detached. `Client.runs.watch` waits for its result.")
        return self.source

    @property
    def path(self) -> Path:
        """Its folder, which `load_run` opens on any machine."""
        return self.folder.path

    @property
    def report_path(self) -> Path:
        return self.folder.report_path(layout.REPORTS["html"])

    def summary(self) -> dict[str, Any]:
        """All that `--json` prints."""
        if isinstance(self.source, DryRun):
            return self.source.summary()
        if isinstance(self.source, Run):
            return listed_run(self.source).model_dump() | {"path": None, "detached": True, "trials": []}
        return summarize(self.source) | {"gate": self.gate and gate_json(self.gate)}

    def records(self) -> list[dict[str, Any]]:
        """A dict for each planned trial: the `trials` of the summary, with the paths of their `outputs`."""
        if not isinstance(self.source, RunFolder):
            return list(self.summary()["trials"])
        return [
            trial_view(each).model_dump() | {"outputs": self._outputs(each)} for each in self.source.trials
        ]

    def _outputs(self, trial: JudgedTrial) -> dict[str, list[Path]]:
        """By the output's name, or by the path at which the agent delivered it."""
        refs = {item.id: list(item.outputs) for item in trial.record.items}
        refs |= {name: [ref] for name, ref in sorted(trial.record.delivered.items()) if name not in refs}
        return {
            name: [place_inside(self.path, ref.relative_path) for ref in each] for name, each in refs.items()
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """The records, a row for each. It needs pandas, which Counterfoil does not install."""
        import pandas

        return pandas.DataFrame(self.records())


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    baseline_run_id: str
    candidate_run_id: str
    # What its gate counts as: pass, fail or inconclusive. None if it was given no gate.
    outcome: str | None
    # As in RunResult, these are no part of the API.
    source: Comparison = field(repr=False)
    gate: Gate | None = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """All that `compare --json` prints."""
        gate = self.gate and {
            name: value for name, value in gate_json(self.gate).items() if name != "comparison"
        }
        return comparison_json(self.source) | {"gate": gate}

    def records(self) -> list[dict[str, Any]]:
        """A dict for each pair of agents, with their rates, the `difference` and the `conclusion`."""
        return [
            {name: value for name, value in pairing.items() if name != "overall"} | pairing["overall"]
            for pairing in self.summary()["pairings"]
        ]

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.records())

    def __str__(self) -> str:
        gate = clause_lines(self.gate) + _counted_otherwise(self.gate) if self.gate else []
        return "\n".join(map(printable, [*comparison_lines(self.source), *gate]))


class NotComparable(InputError):
    """The runs were not measured alike. The message names each difference."""

    def __init__(self, result: ComparisonResult) -> None:
        super().__init__(str(result))
        self.result = result
