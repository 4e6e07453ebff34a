"""One storm: customers buy while faults strike. Then it grows calm, and the books are audited."""

import json
import random
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
import psutil

from benchmarks.chaos import auditor
from benchmarks.chaos.customers import KEY, Customers
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.links import Link
from benchmarks.deployment import Deployment
from scripts.local_servers import Postgres, Practice

_DOOM = {"action": "fail_task", "body_contains": auditor.DOOMED}
_BY_TOKEN = {"kind": "video", "provider": "fal", "unit": "thousand_tokens", "price": "0.002"}


@dataclass(frozen=True)
class Storm:
    name: str
    seed: int
    postgresql: bool
    # It goes on until the provider has billed this many, and this many faults have struck.
    purchases: int
    strikes: int
    # Faults come so many at a time, and then wait for so many purchases. A slow machine still gets on.
    at_a_time: int
    purchases_between: int
    job_size: int
    # The last is longer than the silence after which the ledger takes a sender to be gone.
    pauses: tuple[float, ...] = (0.3, 1.0, 3.0, 12.0)
    jobs_at_once: int = 3
    evaluations: bool = True
    # Names of faults. None: all.
    only: list[str] | None = None
    # For the services.
    environment: Mapping[str, str] = field(default_factory=dict)
    # The bound on the storm, and again on the calm.
    most_seconds: float = 3600


def _download(provider: httpx.Client, line: auditor.Row) -> bytes | None:
    """Straight from the provider. OpenAI keeps nothing to ask for."""

    def get(url: str, scheme: str = "") -> httpx.Response:
        parts = urlsplit(url)
        headers = {"X-Forwarded-Host": parts.netloc} | (
            {"Authorization": f"{scheme} {KEY}"} if scheme else {}
        )
        return provider.get(f"{parts.path}?{parts.query}", headers=headers).raise_for_status()

    if line["provider"] == "fal":
        result = get(f"https://queue.fal.run/fal-ai/flux/requests/{line['task_id']}", "Key").json()
        return get((result.get("video") or result["images"][0])["url"]).content
    if line["provider"] == "replicate":
        return get(
            get(f"https://api.replicate.com/v1/predictions/{line['task_id']}", "Bearer").json()["output"][0]
        ).content
    if line["provider"] == "ark":
        tasks = "https://ark.cn-beijing.volces.com/api/v3/contents/generations/tasks"
        return get(get(f"{tasks}/{line['task_id']}", "Bearer").json()["content"]["video_url"]).content
    return None


def _rage(storm: Storm, faults: Faults, bill: Path) -> Counter[str]:
    """A fault that finds nothing to strike stays in hand, and strikes as soon as it can."""
    deck, deadline = faults.all(), time.monotonic() + storm.most_seconds
    cards = faults.dealt(list(deck) if storm.only is None else storm.only, storm.seed)
    struck: Counter[str] = Counter()
    in_hand: list[str] = []
    billed, dealt, due_after = 0, 0, storm.purchases_between
    with bill.open("rb") as lines:
        while (billed < storm.purchases or struck.total() < storm.strikes) and time.monotonic() < deadline:
            billed += lines.read().count(b"\n")
            if billed >= due_after and (card := next(cards, None)):
                in_hand += [] if card in in_hand else [card]
                dealt += 1
                if dealt % storm.at_a_time == 0:
                    due_after = billed + storm.purchases_between
            for card in [each for each in in_hand if deck[each]()]:
                in_hand.remove(card)
                struck[card] += 1
            time.sleep(0.2)
    return struck


@contextmanager
def _shopping(storm: Storm, customers: Customers) -> Iterator[list[threading.Thread]]:
    loops = [customers.run_jobs] * storm.jobs_at_once
    loops += [customers.run_evaluations, customers.run_open_cases] * storm.evaluations
    threads = [threading.Thread(target=loop) for loop in (*loops, customers.lift_freezes)]
    for thread in threads:
        thread.start()
    try:
        yield threads[:-1]
    finally:
        customers.closing.set()
        customers.leaving.set()
        while any(thread.is_alive() for thread in threads):
            for process in customers.running.copy():
                with suppress(psutil.NoSuchProcess):
                    for each in (*psutil.Process(process.pid).children(recursive=True), process):
                        each.kill()
            time.sleep(0.1)
        customers.leaving.clear()


def _settled(customers: Customers, deadline: float) -> list[auditor.Row]:
    """A task whose command has gone waits for the next one that has its key."""
    rows: list[auditor.Row] = customers.ask("ledger", "list")
    if not all(row["settled"] for row in rows):
        with customers.start("guard", "--budget", "0.01", "--", "cat", stdin=subprocess.PIPE):
            while not all(row["settled"] for row in rows) and time.monotonic() < deadline:
                time.sleep(1)
                rows = customers.ask("ledger", "list")
    return rows


def _close_the_books(
    storm: Storm, customers: Customers, store: Path, provider: Practice
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    deadline = time.monotonic() + storm.most_seconds
    rows = _settled(customers, deadline)
    unknown = [row["id"] for row in rows if row["state"] == "UNKNOWN"]
    if unknown:
        customers.ask("ledger", "reconcile")
        rows = _settled(customers, deadline)
    runs = customers.ask("runs") if storm.evaluations else []
    reports = [customers.ask("report", run["run_id"]) for run in runs if run["status"] == "sealed"]
    trials = [trial for report in reports for trial in report["trials"]]
    with httpx.Client(base_url=provider.url, trust_env=False, timeout=60) as client:
        history = customers.ask("ledger", "history")
        books = auditor.Books(
            provider.bill(),
            rows,
            history,
            runs,
            trials,
            customers.caps,
            store,
            partial(_download, client),
            provider.model_calls(),
            customers.ask("ledger", "list", "--model-calls"),
        )
        findings = auditor.audit(books)
    left = {row["id"] for row in rows if row["state"] == "UNKNOWN"}
    counts = {
        "billed": len(books.bill),
        "model_calls_billed": len(books.model_bill),
        "open_runs": sum(run["suite_id"] != "suite" for run in runs),
        "unpriced_units": sum(bool(row["unpriced_units"]) for row in rows),
        "submissions": dict(Counter(row["state"] for row in rows)),
        "repeats_answered_from_ledger": sum(row["duplicates"] + row["excused_duplicates"] for row in rows),
        "unknown_ended_by_late_receipt": sum(row["resolution"] == "late_receipt" for row in rows),
        "unknown": len(unknown),
        "unknown_settled_by_reconcile": len(unknown) - len(left),
        "unknown_left_and_billed": sum(row["id"] in left for row in books.entry_for.values()),
        "runs": len(runs),
        "trials": dict(Counter(trial["primary_failure_code"] or trial["verdict"] for trial in trials)),
    }
    return counts, findings


def weather(storm: Storm, folder: Path) -> dict[str, Any]:
    """Its logs and tables stay in `folder`."""
    began, bill, links = time.monotonic(), folder / "bill.jsonl", {}
    folder.mkdir(parents=True)
    (folder / "doom.json").write_text(json.dumps([_DOOM]))
    with ExitStack() as stack:

        def way_to(name: str, port: int) -> str:
            links[name] = Link(port)
            stack.callback(links[name].close)
            return links[name].address

        provider = stack.enter_context(Practice(key=KEY, bill=bill, faults=folder / "doom.json"))
        provider.rate(**_BY_TOKEN)
        postgres = stack.enter_context(Postgres()) if storm.postgresql else None
        database = postgres.new_database() if postgres else None
        deployment = stack.enter_context(
            Deployment(folder, database, storm.environment, way_to, detached=True)
        )
        customers = Customers(
            deployment, way_to("provider", urlsplit(provider.url).port or 0), storm.job_size
        )
        faults = Faults(
            random.Random(storm.seed),
            deployment,
            customers,
            links,
            provider,
            postgres,
            database,
            storm.pauses,
        )
        with _shopping(storm, customers) as shoppers:
            struck = _rage(storm, faults, bill)
            customers.closing.set()
            faults.calm()
            provider.fault(**_DOOM)
            deadline = time.monotonic() + storm.most_seconds
            for shopper in shoppers:
                shopper.join(max(deadline - time.monotonic(), 0))
            unfinished = sum(shopper.is_alive() for shopper in shoppers)
        counts, findings = _close_the_books(storm, customers, deployment.store, provider)
    findings["stuck"] += ["a job or a run did not end once it was calm"] * unfinished
    if counts["billed"] < storm.purchases:
        findings["stuck"].append(f"only {counts['billed']} of {storm.purchases} purchases were made in time")
    return {
        "name": storm.name,
        "seed": storm.seed,
        "seconds": round(time.monotonic() - began),
        "faults": dict(sorted(struck.items())),
        "commands": dict(customers.commands),
        **counts,
        "findings": findings,
    }
