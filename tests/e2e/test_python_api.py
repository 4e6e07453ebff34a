"""The Python API, in this process and in a notebook's kernel, with real services."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import counterfoil
from tests.support.evaluations import GENERATE, painter, providers_at

PLAIN = (str, int, float, bool, type(None), Decimal, Path)


def leaves(value):
    if isinstance(value, dict):
        return [leaf for each in value.values() for leaf in leaves(each)]
    if isinstance(value, list):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


@pytest.fixture
def client(evaluation, monkeypatch):
    monkeypatch.chdir(evaluation.root)
    for name, value in (evaluation.env | {"COUNTERFOIL_HOME": str(evaluation.home)}).items():
        monkeypatch.setenv(name, value)
    return counterfoil.Client()


def as_dict(evaluation, rows, **fields):
    return {
        "dataset": rows,
        "id": "Name",
        "agents": {"model": GENERATE},
        "outputs": {"picture": {"kind": "image"}},
        "providers": providers_at(evaluation.practice.url),
    } | fields


def rows_of(evaluation, count):
    return [{"Name": f"s{number}", "Prompt": evaluation.prompt(number)} for number in range(1, count + 1)]


@pytest.mark.filterwarnings("error")
async def test_a_file_is_evaluated_inside_a_running_loop_and_gives_plain_values(
    evaluation, client, capfd, tmp_path_factory
):
    evaluation.write(2, {"model": GENERATE, "idles": painter("idles")})
    loop, handlers = (
        asyncio.get_running_loop(),
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
    )

    run = counterfoil.evaluate("pictures.yaml", budget=Decimal("1E+1"))

    assert (run.outcome, run.passed, run.counts) == (
        "fail",
        False,
        {"planned": 4, "pass": 2, "fail": 2, "invalid": 0},
    )
    assert (
        run.charged == sum(Decimal(line["amount"]) for line in evaluation.practice.bill()) == Decimal("0.08")
    )
    records = {(each["agent_id"], each["case_id"]): each for each in run.records()}
    assert [
        (records[agent, "s1"]["verdict"], records[agent, "s1"]["charged"]) for agent in ("model", "idles")
    ] == [
        ("pass", Decimal("0.04")),
        ("fail", Decimal(0)),
    ]
    assert records["model", "s2"]["outputs"]["picture"][0].read_bytes().startswith(b"\x89PNG")
    assert run.to_pandas().groupby("agent_id")["charged"].sum().to_dict() == {
        "model": Decimal("0.08"),
        "idles": 0,
    }
    assert ("2/2 (100%)" in str(run), "Gate: fail" in str(run)) == (True, True)
    assert "idles: 0 of 2 trials passed" in repr(run)
    assert counterfoil.evaluate("pictures.yaml", baseline=run, dry_run=True).counts["planned"] == 4
    assert (capfd.readouterr().out, asyncio.get_event_loop()) == ("", loop)
    assert handlers == [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]

    copy = counterfoil.load_run(shutil.copytree(run.path, tmp_path_factory.mktemp("copy") / "run"))
    assert (copy.counts, copy.charged, copy.outcome) == (run.counts, run.charged, "fail")
    comparison = counterfoil.compare(copy, run, min_pass_rate=0.5)
    assert (comparison.outcome, [each["difference"] for each in comparison.records()]) == ("fail", [0, 0])
    lenient = counterfoil.compare(copy, run, margin=0.01, inconclusive="pass")
    assert (lenient.outcome, str(lenient).endswith("that counts as a pass.")) == ("pass", True)
    assert "counts as" not in str(comparison)
    assert comparison.summary()["standings"][0]["cost_per_pass"] in (Decimal("0.04"), None)

    with client:
        purchases = client.ledger.submissions(run=run.run_id)
        assert (client.ledger.submissions(run=run), client.reviews.list(run=run)) == (purchases, [])
        assert (client.ledger.submissions(run=run.path), client.reviews.list(run=run.path)) == (purchases, [])
        assert [(each["state"], each["charge"]) for each in purchases] == [("SUCCEEDED", Decimal("0.04"))] * 2
        listed = next(each for each in client.runs.list() if each["run_id"] == run.run_id)
        assert listed["money"]["charged"] == run.charged
        assert client.runs.inspect(run)["ok"]
        everything = [
            run.summary(),
            run.records(),
            comparison.summary(),
            purchases,
            listed,
            client.ledger.balances(),
        ]
        everything += [
            client.ledger.show(purchases[0]["id"]),
            client.ledger.history(),
            client.decisions.list(),
        ]
    assert {type(each) for each in leaves(everything) if not isinstance(each, PLAIN)} == set()
    printed = evaluation("report", run.run_id, "--json").json
    assert json.loads(json.dumps(run.summary()["trials"], default=str)) == printed["trials"]


def test_a_dict_that_ctrl_c_stopped_is_resumed_by_the_command_line_and_buys_nothing_again(evaluation, client):
    class StopAtFirstVerdict(counterfoil.Listener):
        def on_event(self, event):
            if event.verdict:
                raise KeyboardInterrupt

    before = set(evaluation.root.iterdir())
    with pytest.raises(KeyboardInterrupt, match="Go on with: counterfoil resume") as stopped:
        counterfoil.evaluate(
            as_dict(evaluation, rows_of(evaluation, 4)),
            budget=1,
            concurrency=1,
            listener=StopAtFirstVerdict(),
        )

    assert isinstance(stopped.value, counterfoil.RunStopped)
    assert set(evaluation.root.iterdir()) == before
    assert evaluation.resume(stopped.value.run_id).summary["counts"]["pass"] == 4
    assert len(evaluation.practice.bill()) == 4
    with pytest.raises(counterfoil.NothingLeft):
        client.runs.rerun_failed(stopped.value.run_id, budget=1)


def test_a_dry_run_of_a_data_frame_gives_the_cost_and_buys_nothing(evaluation, client):
    import pandas

    frame = (
        pandas.DataFrame(rows_of(evaluation, 3))
        .assign(Note=[1.5, None, 2], Day=pandas.to_datetime(["2026-01-02", None, "2026-01-03"]))
        .set_index("Name")
    )
    plan = counterfoil.evaluate(as_dict(evaluation, frame), dry_run=True, limit=2)
    assert (plan.summary()["greatest_cost"], plan.charged, plan.outcome) == (Decimal("0.08"), None, None)
    assert [(each["case_id"], each["verdict"]) for each in plan.records()] == [("s1", None), ("s2", None)]
    assert plan.summary()["warning"] is None
    short = counterfoil.evaluate(as_dict(evaluation, frame), dry_run=True, budget="0.05")
    assert "alone need up to 0.12 USD" in short.summary()["warning"]
    assert short.summary()["warning"] in str(short)
    assert evaluation.practice.bill() == []


def test_a_dicts_last_run_is_of_the_same_task_and_a_short_budget_is_warned_of(evaluation, client, caplog):
    def run(prompt, rows=1, **options):
        return counterfoil.evaluate(as_dict(evaluation, rows_of(evaluation, rows), prompt=prompt), **options)

    first = run("Draw {{Prompt}}", budget=1)
    assert caplog.messages == []
    other = run("Paint {{Prompt}}", rows=2, budget="0.05")
    assert "the budget may not reach every sample" in caplog.text
    grown = run("Draw {{Prompt}}", rows=2, budget=1, reuse="last")
    assert first.suite_id == grown.suite_id != other.suite_id
    assert (grown.charged, grown.cost) == (Decimal("0.04"), Decimal("0.08"))


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {}, "Say how much this run may spend"),
        ({}, {"budget": "five"}, "--budget: 'five' is not an amount"),
        ({}, {"budget": -1}, "is not an amount"),
        ({}, {"budget": True}, "'True' is not an amount"),
        ({}, {"budget": float("nan")}, "is not an amount"),
        ({}, {"budget": 1, "dryrun": True}, "There is no option 'dryrun'"),
        ({}, {"budget": 1, "golden": True}, "There is no option 'golden'"),
        ({}, {"budget": 1, "agents": "model"}, "agents='model': Input should be a valid list"),
        ({}, {"budget": 1, "repeat": 0}, "repeat=0"),
        ({"chekcs": []}, {"budget": 1}, "<evaluation>: chekcs: unknown field 'chekcs'. Did you mean"),
        (
            {"dataset": [{"Name": "a", "Prompt": "x"}, {"Name": "a", "Prompt": "y"}]},
            {"budget": 1},
            r"dataset\[1\]",
        ),
        ({"budget": 1}, {}, "Pass it beside it"),
        ({"prompt": object()}, {"budget": 1}, "Give only text, numbers"),
    ],
)
def test_a_mistake_is_named_before_anything_is_bought(evaluation, client, fields, options, message):
    with pytest.raises(counterfoil.InputError, match=message):
        counterfoil.evaluate(as_dict(evaluation, rows_of(evaluation, 1), **fields), **options)
    assert evaluation.practice.bill() == []


def test_it_works_in_a_notebook(evaluation, client, tmp_path_factory):
    from jupyter_client.manager import KernelManager

    evaluation.write(1, {"painter": painter("one_shot")})
    folder, shown = tmp_path_factory.mktemp("kernel"), []
    manager = KernelManager(
        transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json")
    )
    manager.start_kernel(env=os.environ | {"IPYTHONDIR": str(folder)})
    kernel = manager.blocking_client()
    try:
        kernel.start_channels()
        cell = "import asyncio, counterfoil\nasyncio.get_running_loop()\n"
        cell += "run = counterfoil.evaluate('pictures.yaml', budget='1')\nrun.passed, run.charged"
        reply = kernel.execute_interactive(cell, output_hook=shown.append)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    results = [
        each["content"]["data"]["text/plain"] for each in shown if each["msg_type"] == "execute_result"
    ]
    assert results == ["(True, Decimal('0.04'))"]


HOST_STATE = """
import asyncio, decimal, gc, json, logging, mimetypes, os, signal, sys, threading, warnings

def state():
    return repr([
        gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), dict(os.environ), os.getcwd(), sys.path,
        [signal.getsignal(each) for each in signal.valid_signals()],
        logging.root.level, logging.root.handlers,
        threading.active_count(), sys.getrecursionlimit(), sys.excepthook, decimal.getcontext(),
        type(asyncio.get_event_loop_policy()), sys.stdout.errors, csv.field_size_limit(),
        PIL.Image.MAX_IMAGE_PIXELS, yaml.SafeLoader.yaml_constructors.keys(),
        yaml.SafeDumper.yaml_representers.keys(),
    ])

import csv, PIL.Image, yaml
before, modules = state(), set(sys.modules)
import counterfoil
assert set(sys.modules) - modules == {"counterfoil"}
for name in counterfoil.__all__:
    getattr(counterfoil, name)
client = counterfoil.Client()
client.runs, client.ledger, client.reviews, client.decisions, client.baselines
assert state() == before, (before, state())
"""


def test_importing_it_changes_nothing_in_the_host_program(tmp_path):
    done = subprocess.run([sys.executable, "-c", HOST_STATE], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, "", "", [])
