"""Times the product beside its peers, prints a table and writes JSON. It exits 1 if a target is missed."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import support
from benchmarks.speed import commands, evaluations, model_calls, purchases, sessions, workers
from benchmarks.speed.figures import HEADINGS, Bench, Figure

# What users feel comes first.
_ROWS = {
    "eval": evaluations.slow_provider,
    "eval-no-delay": evaluations.no_delay,
    "model-calls": model_calls.beside_litellm,
    "purchases": purchases.purchases,
    "judging": commands.judging,
    "start-up": commands.start_up,
    "one-case": commands.one_case,
    "one-purchase": purchases.one_purchase,
    "trial-cost": evaluations.cost_of_a_trial,
    "full-ledger": purchases.full_ledger,
    "sessions": sessions.sessions,
    "workers": workers.workers,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", action="append", choices=_ROWS, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=5, help="the slowest rows take at most 3")
    parser.add_argument("--trials", type=int, default=10_000, help="how many the largest runs have")
    parser.add_argument("--json", type=Path, default=support.RESULTS_FOLDER / "bench.json")
    options = parser.parse_args()
    # So that what it started ends with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    figures: list[Figure] = []
    print(support.table_head(HEADINGS), flush=True)
    for name in options.only or _ROWS:
        with tempfile.TemporaryDirectory(prefix="counterfoil-bench-") as scratch:
            for figure in _ROWS[name](
                Bench(Path(scratch), support.RESULTS_FOLDER, max(options.rounds, 1), options.trials)
            ):
                print(support.table_row(figure.cells()), flush=True)
                figures.append(figure)
                support.save(options.json, [each.as_json() for each in figures])
            # They still write as they leave, and the folder could not be removed.
            commands.await_services_gone(Path(scratch))
    print(f"\nEvery round is in {options.json}")
    return 0 if all(each.met for each in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
