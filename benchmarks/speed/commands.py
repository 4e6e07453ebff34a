"""Whole commands, from start to exit, beside Inspect AI."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from benchmarks.speed.figures import Bench, Figure
from benchmarks.support import COUNTERFOIL, PEERS, PROGRAMS, output_of, seconds_of, write_files

_AGENTS = 10
INSPECT = PEERS / "inspect"
_EVAL = [INSPECT, "eval", "inspect_task.py", "--display", "none"]


def services_of(home: Path) -> list[psutil.Process]:
    """An embedded service has its home in its title."""
    titles = ((each, " ".join(each.info["cmdline"] or [])) for each in psutil.process_iter(["cmdline"]))
    return [each for each, title in titles if title.startswith("counterfoil_") and str(home) in title]


def await_services_gone(folder: Path) -> None:
    while services_of(folder):
        time.sleep(0.2)


def cold_seconds(command: list[object], folder: Path) -> float:
    """Afterwards it waits for the services to leave, so that the next command has to start them again."""
    seconds = seconds_of([COUNTERFOIL, *command], folder)
    await_services_gone(folder)
    return seconds


def _project(folder: Path, agents: int, samples: int, **config: str) -> Path:
    """The agent repeats its prompt, as the mock model gives a fixed answer."""
    check = {
        "id": "says",
        "layer": "content",
        "bucket": "diagnosis",
        "check": {"said": {"matches": "output"}},
    }
    agent = {"command": ["cat"], "protocol": "plain"}
    files = {
        "counterfoil.yaml": {"agents": {f"echo{number}": dict(agent) for number in range(agents)}} | config,
        "suites/words.yaml": {"format": 1, "version": "1", "cases": ["word"]},
        "cases/word/case.yaml": {"dataset": "samples.jsonl", "prompt": {"text": "Say output {{sample_id}}."}},
        "cases/word/samples.jsonl": "".join(f'{{"sample_id": "s{number}"}}\n' for number in range(samples)),
        "cases/word/judge.yaml": {"assertions": [check]},
        "inspect_task.py": (PROGRAMS / "inspect_task.py").read_text(),
    }
    return write_files(folder, files)


def require_passed(log: Path, count: int) -> None:
    """`inspect eval` exits 0 even if its task failed, and the time of a failure compares with nothing."""
    header = json.loads(output_of([INSPECT, "log", "dump", "--header-only", log], log.parent))
    scores = header["results"]["scores"] if header["status"] == "success" else []
    if [(each["scored_samples"], each["metrics"]["accuracy"]["value"]) for each in scores] != [(count, 1)]:
        raise RuntimeError(f"Inspect did not pass {count} samples in {log}.")


def one_case(bench: Bench) -> Iterator[Figure]:
    folder = _project(bench.scratch / "one-case", 1, 1)
    ours, theirs = partial(cold_seconds, ["run", "words"], folder), partial(seconds_of, _EVAL, folder)
    # Once unmeasured, for the bytecode and the home's tables.
    ours()
    theirs()
    figure = Figure("A one-case run", "s", "inspect eval", "at most", 0.5).alternate(
        bench.rounds, ours, theirs
    )
    for log in folder.glob("logs/*.eval"):
        require_passed(log, 1)
    yield figure


def _stored_trials(folder: Path, count: int) -> tuple[Path, Path]:
    """A real run's folder, and a real log of Inspect's."""
    if not (folder / "run.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        _project(folder, _AGENTS, count // _AGENTS, isolation="keys_only")
        (folder / "run.json").write_text(output_of([COUNTERFOIL, "run", "words", "--json"], folder))
    if not (folder / "logs").exists():
        output_of([*_EVAL, "-T", f"count={count}", "--log-dir", "unfinished"], folder)
        (folder / "unfinished").rename(folder / "logs")
    return Path(json.loads((folder / "run.json").read_text())["path"]), next(folder.glob("logs/*.eval"))


def judging(bench: Bench) -> Iterator[Figure]:
    folder = bench.kept / f"trials-{bench.trials}"
    run, log = _stored_trials(folder, bench.trials)
    score = [INSPECT, "score", log, "--scorer", "includes", "--action", "overwrite", "--overwrite"]

    def rejudge() -> float:
        # Inspect writes over its scores, so each of our rounds begins with none but the first.
        shutil.rmtree(run / "judgments", ignore_errors=True)
        with closing(sqlite3.connect(folder / ".counterfoil/judge.db")) as judges, judges:
            judges.execute("DELETE FROM judgment_files WHERE number > 1")
        return bench.trials / cold_seconds(["rejudge", run], folder)

    figure = Figure(
        f"Judging {bench.trials:,} stored trials again", "trials/s", "inspect score", "at least", 10
    ).alternate(
        min(bench.rounds, 3),
        rejudge,
        lambda: bench.trials / seconds_of([*score, "--display", "none"], folder),
    )
    require_passed(log, bench.trials)
    yield figure


def start_up(bench: Bench) -> Iterator[Figure]:
    folder = write_files(bench.scratch / "start-up", {"README": ""})
    help_, guard = (
        Figure("`--help`", "s", "", "at most", 0.3),
        Figure("`guard -- true`, cold", "s", "", "at most", 1.5),
    )
    seconds_of([COUNTERFOIL, "--help"], folder)
    for number in range(bench.rounds):
        help_.add(seconds_of([COUNTERFOIL, "--help"], folder))
        new_home = ["--home", folder / str(number)]
        guard.add(cold_seconds(["guard", "--budget", 1, "--price", "0.04", *new_home, "--", "true"], folder))
    yield from (help_, guard)
