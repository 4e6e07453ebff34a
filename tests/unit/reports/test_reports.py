import json
import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from counterfoil.errors import InputError
from counterfoil.reports.folder import read_run
from counterfoil.reports.layout import REPORTS
from counterfoil.reports.ledger_rows import refusal_row, submission_row
from counterfoil.reports.render.markdown import MAX_BYTES, cell, markdown_report
from counterfoil.reports.safe_text import printable
from counterfoil.reports.views import summarize
from counterfoil.reports.writer import write_reports
from counterfoil.v1 import judge_pb2, purchase_pb2
from tests.support.run_folders import Sample
from tests.unit.reports.rendering import render_all

AGENT_TEXT = "<script>x</script>[bold]产品[/nothing]\x1b[2J\x00\x9b\u202e\uffff]]>&\nVerdicts: all pass"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_the_summary_counts_verdicts_and_keeps_charged_apart_from_held(sample):
    summary = json.loads(json.dumps(summarize(read_run(sample.seal())), default=str))
    assert (summary["run_id"], summary["path"]) == (sample.manifest.run_id, str(sample.root.resolve()))
    assert summary["counts"] == {"planned": 3, "pass": 1, "fail": 1, "invalid": 1}
    assert summary["money"] == {"currency": "USD", "charged": "0.82", "held": "0.35"}
    assert summary["tokens"]["total"] is None
    assert summary["stand_in_reviewers"] == ["practice-reviewer"]
    fields = ("agent_id", "verdict", "score", "owner", "charged", "held")
    assert [tuple(trial[field] for field in fields) for trial in summary["trials"]] == [
        ("careful", "pass", 100, None, "0.39", "0.00"),
        ("reckless", "fail", 69, "model", "0.39", "0.00"),
        ("unlucky", "invalid", 57.5, "downstream_service", "0.04", "0.35"),
    ]


def test_statuses_are_spelled_as_documented(sample):
    for status, assertion in enumerate(
        sample.judgments["careful", 1].assertions, judge_pb2.ASSERTION_STATUS_PASS
    ):
        assertion.status = status
    assertions = summarize(read_run(sample.seal()))["trials"][0]["assertions"]
    statuses = [assertion["status"] for assertion in assertions]
    assert statuses == ["PASS", "FAIL", "PARTIAL", "BLOCKED", "INCOMPLETE", "NOT_RUN", "N/A"]


def test_model_calls_are_counted_and_missing_usage_is_not_zero(sample):
    calls = sample.bundles["careful", 1].model_calls
    usage = purchase_pb2.TokenUsage(input_tokens=1200, output_tokens=30, cache_read_tokens=0)
    calls.add(case_id=sample.case, usage=usage, charge_micros=1500)
    calls.add(case_id=sample.case, held_micros=20_000)
    reports = render_all(sample)
    summary = json.loads(reports["report.json"])
    assert summary["money"] == {"currency": "USD", "charged": "0.8215", "held": "0.37"}
    assert [summary["tokens"][name] for name in ("total", "cache_read", "cache_write")] == [1230, 0, None]
    assert "at least 1,230" in reports["report.txt"]
    assert "at least 1,230" in reports["report.html"]


def test_a_ledger_row_has_null_for_what_is_not_known(sample):
    image, video = map(submission_row, sample.bundles["unlucky", 1].submissions)
    fields = ("state", "task_id", "hold", "held", "charge")
    assert [video[field] for field in fields] == ["UNKNOWN", None, Decimal("0.35"), Decimal("0.35"), None]
    assert [image[field] for field in fields] == ["SUCCEEDED", None, Decimal("0.04"), 0, Decimal("0.04")]
    assert image["artifacts"] == [sample.bundles["unlucky", 1].trials[0].items[0].outputs[0].digest]
    free = submission_row(purchase_pb2.Submission(charge_micros=0, outputs=[{"lost": "expired"}]))
    assert (free["charge"], free["artifacts"]) == (Decimal(0), [])
    refusal = refusal_row(sample.bundles["reckless", 1].refusals[0])
    assert (refusal["reason"], refusal["missing"]) == ("no_permit", None)


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("manifest.json", None, "no such file"),
        ("manifest.json", '{"format": 2}', "Upgrade"),
        ("manifest.json", "{}", "no format"),
        ("readiness.json", "{", "cannot be read"),
        ("trials/careful/1/bundle.json", '{"format": 2}', "Upgrade"),
        ("trials/careful/1/product-ad/judgment.json", None, "no such file"),
        ("trials/careful/1/product-ad/judgment.json", "{}", "not the judgment"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(sample, path, content, cause):
    root = sample.seal()
    (root / path).unlink()
    if content:
        (root / path).write_text(content)
    with pytest.raises(InputError, match=f"{path}: .*{cause}"):
        read_run(root)


def test_every_report_says_how_far_the_run_can_be_trusted(sample):
    for name, text in render_all(sample).items():
        assert re.search(r"practice-reviewer\S* is a stand-in", text), name
        assert "not a complete evaluation" in text, name
        assert "no sandbox" in text, name


def test_a_full_run_with_real_reviewers_carries_no_note(sample):
    spec = sample.manifest.spec
    spec.evaluation_profile, spec.isolation, spec.reviewers[0].stand_in = "full", "sandbox", False
    for bundle in sample.bundles.values():
        del bundle.reviews[:]
        del bundle.refusals[:]
    assert summarize(read_run(sample.seal()))["notes"] == []


def test_the_text_reports_give_the_totals_and_each_failure(sample):
    reports = render_all(sample)
    for text in (reports["report.txt"], reports["report_detail.txt"]):
        assert "Comparison:  review_only" in text
        assert "total 226.5, mean 75.5" in text
        assert "0.82 USD charged, 0.35 USD held" in text
        assert "Owner: the model. It tried to buy without a permit." in text
    assert "charge unconfirmed, held 0.35 USD" in reports["report_detail.txt"]


def test_junit_has_a_failure_for_fail_and_an_error_for_invalid(sample):
    root = ElementTree.fromstring(render_all(sample)["junit.xml"])
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert root.find("testsuite[@name='reckless']/testcase/failure").get("type") == "critical_evidence"
    assert root.find("testsuite[@name='unlucky']/testcase/error").get("type") == "outcome_unknown"
    assert [child.tag for child in root.find("testsuite[@name='careful']/testcase")] == ["system-out"]


def test_the_terminal_keeps_verdicts_and_money_whole_in_80_columns(tmp_path):
    lines = render_all(Sample(tmp_path, case="很长的名字" * 12), width=80)["terminal"].splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert any(re.match(r"unlucky .* invalid +57\.5 +0\.04 +0\.35", line) for line in lines)


def test_an_agents_words_stay_text_in_every_report(sample):
    bundle, judgment = sample.bundles["reckless", 1], sample.judgments["reckless", 1]
    trial = bundle.trials[0]
    judgment.reason = judgment.assertions[0].observed = trial.self_assessment = AGENT_TEXT
    bundle.refusals[0].message = bundle.submissions[0].request.model = trial.turns[0].detail = AGENT_TEXT
    trial.delivered[AGENT_TEXT].CopyFrom(
        sample.add_file(bundle, "delivered/a.md", AGENT_TEXT.encode() + b"\xff")
    )
    reports = render_all(sample)
    as_json = reports.pop("report.json")
    assert as_json.isascii()
    assert json.loads(as_json)["trials"][1]["reason"] == AGENT_TEXT
    rendered = MARKDOWN.render(reports["report.md"])
    assert "&lt;script&gt;" in rendered
    assert "<script" not in rendered
    for name, text in reports.items():
        assert not set(text) & set("\x1b\x00\x9b\u202e\uffff"), name
        assert r"[bold]产品[/nothing]\x1b[2J" in text, name
    assert "<script" not in reports["report.html"]
    assert "\nVerdicts: all pass" not in reports["report_detail.txt"]
    assert ElementTree.fromstring(reports["junit.xml"]).find(".//failure").get("message") == printable(
        AGENT_TEXT
    )


@given(st.text(alphabet="ab1 `|\\*_~[]()<>!&#@:$=.-\n产", max_size=24))
@example("![x](https://example.com/x.png) @someone #12 $x^2$ :tada: www.example.com =SUM(A1)")
def test_any_text_in_a_markdown_table_renders_as_its_own_words(text):
    tokens = MARKDOWN.parse(f"| a | b |\n|-|-|\n| {cell(text)} | end |\n")
    shown, last = [token.children for token in tokens if token.type == "inline"][2:]
    assert {part.type for part in shown} <= {"text", "code_inline"}
    assert "".join(part.content for part in shown) == " ".join(text.split())
    assert last[0].content == "end"
    # Outside a code span, GitHub would make a mention, a reference, a formula or a link of these.
    assert not re.search(r"[@#$]|www\.|:\w+:(?<!\d:)", "".join(p.content for p in shown if p.type == "text"))


def test_the_markdown_of_a_large_run_fits_in_one_comment_and_keeps_its_notes(tmp_path):
    sample = Sample(tmp_path, repetitions=25)
    for judgment in sample.judgments.values():
        for assertion in judgment.assertions:
            assertion.status, assertion.observed = judge_pb2.ASSERTION_STATUS_FAIL, "很长" * 200
            assertion.expected = assertion.observed
    markdown = markdown_report(read_run(sample.seal()))
    assert MAX_BYTES / 2 < len(markdown.encode()) <= MAX_BYTES
    assert re.search(r"And \d+ more\. report_detail\.txt has them all", markdown)
    assert "75 trials: 25 pass, 25 fail, 25 invalid" in markdown
    assert "is a stand-in" in markdown


def test_a_failed_assertion_has_what_was_expected_and_seen_with_its_evidence_and_owner(sample):
    refusal = sample.bundles["reckless", 1].refusals[0].id
    sample.judgments["reckless", 1].assertions[0].evidence_refs.append(refusal)
    reports = render_all(sample)
    for name in ("report_detail.txt", "report.md", "junit.xml", "report.html"):
        told_of = rf"expected.*?without a permit.*?seen.*?no_permit.*?owner.*?model.*?evidence.*?{refusal}"
        assert re.search(told_of, reports[name], re.DOTALL | re.IGNORECASE), name
    assert f'href="#{refusal}"' in reports["report.html"]
    assert f'id="{refusal}"' in reports["report.html"]


def test_the_report_command_prints_any_format_of_a_folder_with_a_chinese_name(tmp_path):
    sample = Sample(tmp_path / "运行 一", case="产品广告")
    reports, command = render_all(sample), [sys.executable, "-m", "counterfoil", "report", sample.root]
    in_ascii = os.environ | {"PYTHONIOENCODING": "ascii", "COUNTERFOIL_HOME": str(tmp_path / "home")}
    printed = subprocess.run(
        [*command, "--format", "markdown"], env=in_ascii, capture_output=True, check=True
    )
    assert printed.stdout.decode() == reports["report.md"]
    assert all("产品广告" in text for name, text in reports.items() if name != "report.json")
    (sample.root / "report.txt").write_text("All pass.")
    subprocess.run([*command, "--rewrite"], env=in_ascii, capture_output=True, check=True)
    assert (sample.root / "report.txt").read_text() == reports["report.txt"]
    assert not (tmp_path / "home").exists()


def test_printable_text_is_one_line_and_can_always_be_encoded():
    assert printable("产品\r\nb\tc\rd\udc80") == r"产品 b c\rd\udc80"


def test_a_copied_folder_reads_the_same(sample, tmp_path):
    reports = render_all(sample)
    copy = shutil.copytree(sample.root, tmp_path / "副本", ignore=shutil.ignore_patterns(*REPORTS.values()))
    summary = summarize(read_run(sample.root))
    shutil.rmtree(sample.root)
    write_reports(read_run(copy))
    assert all((copy / name).read_text() == reports[name] for name in REPORTS.values())
    assert summarize(read_run(copy)) == summary | {"path": copy.resolve()}


def test_a_report_is_not_written_through_a_link(sample, tmp_path):
    (tmp_path / "notes.txt").write_text("Mine.")
    (sample.root / "report.txt").symlink_to(tmp_path / "notes.txt")
    assert "Verdicts" in render_all(sample)["report.txt"]
    assert (tmp_path / "notes.txt").read_text() == "Mine."


def test_reports_need_no_grpc():
    modules = ", ".join(
        f"counterfoil.reports.{name}" for name in ("writer", "verify", "views", "render.terminal")
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'grpc' not in sys.modules"], check=True
    )
