"""Cases over a dataset, leaks, and the published schemas."""

import json

import jsonschema
import pytest
import yaml

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.artifacts.trees import StoredTree, tree_of
from counterfoil.errors import InputError
from counterfoil.formats.schemas import FILE_FORMATS, schema_of
from counterfoil.project.load import Project
from counterfoil.runner.sandbox.hidden import HiddenPaths
from counterfoil.suites.expectations import load_expectations
from counterfoil.suites.registry import load_registry
from tests.support import cli
from tests.support.paths import ROOT

SUMS = {
    "case.yaml": 'dataset: samples.jsonl\nprompt: {text: "{{question}}"}\ndeliver: [answer.md]\n',
    "judge.yaml": """assertions:
  - {id: right, layer: content, bucket: diagnosis, check: {file: {path: answer.md, matches: "{{answer}}"}}}
""",
}
SAMPLES = """{"sample_id": 1, "question": "你好: {{answer}}", "answer": "你好"}
{"sample_id": "b", "question": "Two?", "answer": 2.50}
"""
DIAGNOSIS = {
    "prompt": {"text": "Writes on c-17 stalled from 10:00 to 11:00 UTC. Why?"},
    "subject": {"id": "c-17", "from": "2026-01-05T10:00Z", "to": "2026-01-05T11:00Z"},
    "deliver": ["analysis_patch.json"],
}
CAUSE = {"output_fact": {"name": "root_cause", "equals": "disk_full"}}


def suite_in(root, case_id, files, **fields):
    config = {"agents": {"echo": {"command": ["cat"], "protocol": "plain"}}}
    everything = {
        "counterfoil.yaml": config,
        "suites/s.yaml": {"format": 1, "version": "1", "cases": [case_id], **fields},
        **{f"cases/{case_id}/{name}": content for name, content in files.items()},
    }
    for path, content in everything.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        text = yaml.safe_dump(content) if isinstance(content, dict) else content
        (root / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Project.at(root).suite("s")


@pytest.mark.parametrize(
    "saved",
    [SAMPLES, SAMPLES.encode("utf-8-sig"), "\r\n" + SAMPLES.replace("\n", "\r\n\r\n"), SAMPLES.strip()],
)
def test_each_line_makes_a_case_and_its_text_stays_text(tmp_path, saved):
    suite = suite_in(tmp_path, "sums", SUMS | {"samples.jsonl": saved})
    assert {name: case.value.prompt.text for name, case in suite.registry.cases.items()} == {
        "sums.1": "你好: {{answer}}",
        "sums.b": "Two?",
    }
    (assertion,) = load_expectations(suite.files, suite.registry)["sums.b"].value.assertions
    assert (assertion.id, assertion.check.file.matches) == ("right.b", "2.50")
    assert suite.registry.with_dependencies(["sums"]) == ["sums.1", "sums.b"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            '{"sample_id": "B", "question": "?", "answer": "x"}',
            "samples.jsonl:3: the sample_id 'B' is already used",
        ),
        ('{"question": "?"}', "samples.jsonl:3: this row has no 'sample_id'"),
        ('{"sample_id": "c", "question": "?"}', "the sample has no field 'answer'"),
        (json.dumps({"sample_id": "c" * 60, "question": "?", "answer": "x"}), "cannot be a case's id"),
        ('{"sample_id": "c",', "samples.jsonl:3: broken JSON"),
        ("[" * 100_000, "samples.jsonl:3: a sample may nest"),
    ],
    ids=range(6),
)
def test_a_bad_sample_is_named_by_its_line(tmp_path, line, said):
    with pytest.raises(InputError) as refused:
        suite_in(tmp_path, "sums", SUMS | {"samples.jsonl": SAMPLES + line})
    assert said in str(refused.value)


def test_a_sample_has_one_id_however_its_accents_are_stored(tmp_path):
    lines = [f'{{"sample_id": "{name}", "question": "?", "answer": "x"}}\n' for name in ("e\u0301", "हिंदी")]
    suite_in(tmp_path, "sums", SUMS | {"samples.jsonl": "".join(lines)})
    assert list(Project.at(tmp_path).suite("s").registry.cases) == ["sums.\xe9", "sums.हिंदी"]


def test_a_case_takes_a_spreadsheet_and_hides_it_from_agents(tmp_path):
    case = 'dataset: Sums.csv\nid: No.\nprompt: {text: "{{The Question}}"}\ndeliver: [answer.md]\n'
    rows = "Sums\n\nNo.;The question;Answer\n007;Two?;2\n../c;Three?;3\n"
    suite = suite_in(tmp_path, "sums", SUMS | {"case.yaml": case, "Sums.csv": rows})
    prompts = {name[:8]: case.value.prompt.text for name, case in suite.registry.cases.items()}
    assert prompts == {"sums.007": "Two?", "sums.c-" + list(prompts)[1][-1]: "Three?"}
    assert tmp_path / "cases/sums/Sums.csv" in HiddenPaths(tmp_path, tmp_path / "home").answers


def test_a_sample_that_was_written_with_an_empty_text_keeps_it(tmp_path):
    case = SUMS["case.yaml"].replace("{{question}}", "Say: {{question}}")
    line = '{"sample_id": "a", "question": "", "answer": "x"}'
    suite = suite_in(tmp_path, "sums", SUMS | {"case.yaml": case, "samples.jsonl": line})
    assert suite.registry.case("sums.a").prompt.text == "Say: "


def test_a_stored_suite_opens_though_its_placeholder_would_now_be_refused(tmp_path):
    case = SUMS["case.yaml"].replace("{{question}}", "{{no such}} {question}")
    with pytest.raises(InputError, match="would be sent as it stands"):
        suite_in(tmp_path, "sums", SUMS | {"case.yaml": case, "samples.jsonl": SAMPLES})
    store, paths = (
        ArtifactStore(tmp_path / "store"),
        ["suites/s.yaml", "cases/sums/case.yaml", "cases/sums/samples.jsonl"],
    )
    tree = tree_of(store.put_named(path, (tmp_path / path).read_bytes()) for path in paths)
    registry = load_registry(StoredTree(store, store.put_record(tree)), "s")
    assert registry.case("sums.b").prompt.text == "{{no such}} {question}"


def test_a_dataset_is_never_an_input(tmp_path):
    case = SUMS["case.yaml"] + "inputs: {all: {file: samples.jsonl}}\n"
    with pytest.raises(InputError, match="not for the agent's eyes"):
        suite_in(tmp_path, "sums", SUMS | {"samples.jsonl": SAMPLES, "case.yaml": case})


def test_samples_are_run_and_judged_one_by_one(tmp_path):
    suite_in(tmp_path, "sums", SUMS | {"samples.jsonl": SAMPLES})
    trials = cli.counterfoil("run", "s", "--json", cwd=tmp_path, expect=1).json["trials"]
    assert [(each["case_id"], each["verdict"]) for each in trials] == [("sums.1", "pass"), ("sums.b", "fail")]


def diagnosis(root, case_id="stalled-writes", more="", prompt=None, **fields):
    text = prompt or f"{DIAGNOSIS['prompt']['text']} {more}"
    judge = {"assertions": [{"id": "cause", "layer": "content", "bucket": "diagnosis", "check": CAUSE}]}
    files = {"case.yaml": DIAGNOSIS | {"prompt": {"text": text}}, "judge.yaml": judge}
    return suite_in(root, case_id, files, **fields)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"case_id": "disk-full"}, "the case's id gives away the case's root cause"),
        ({"more": "Is the Disk Full?"}, "the prompt gives away the case's root cause"),
        ({"case_id": "bug-4711"}, "a ticket's or a bug's number"),
        ({"more": "See STOR-4711."}, "a ticket's or a bug's number"),
        ({"more": "见工单 20260105。"}, "a ticket's or a bug's number"),
        ({"more": "It is fixed in v2.3.1."}, "a fix version"),
        ({"prompt": "Writes stalled from 10:00 to 11:00. Why?"}, "must state its subject, c-17"),
        ({"prompt": "Writes on c-17 stalled. Why?"}, "must state its time window"),
    ],
)
def test_what_gives_the_answer_away_is_refused(tmp_path, given, said):
    with pytest.raises(InputError, match=said):
        diagnosis(tmp_path, **given)


@pytest.mark.parametrize(
    "given",
    [
        {"more": "We run version 2.3.1, log in ISO-8601, and saw HTTP-503. It resolved in 2.5 hours."},
        {"more": "Node SKU-4711 is new.", "not_leaks": ["SKU-4711"]},
    ],
)
def test_what_only_looks_like_a_leak_passes(tmp_path, given):
    assert diagnosis(tmp_path, **given).assertions == 1


class AsAnEditorReads(yaml.SafeLoader):
    """To YAML 1.2 a date is text."""


AsAnEditorReads.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_the_published_schema_is_current_and_takes_every_shipped_file(name):
    published = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    assert published == schema_of(name), "Run: make schemas"
    validator = jsonschema.Draft202012Validator(published)
    paths = [
        *ROOT.glob(f"fixtures/suites/*/{FILE_FORMATS[name].pattern}"),
        *ROOT.glob(f"counterfoil/providers/{FILE_FORMATS[name].pattern}"),
    ]
    assert paths
    for path in paths:
        content = yaml.load(path.read_bytes(), AsAnEditorReads)
        assert [error.message for error in validator.iter_errors(content)] == [], path
        assert not validator.is_valid(content | {"misspelt": 1})


def test_a_dataset_cannot_make_one_workflow_of_any_size(tmp_path):
    samples = "".join(f'{{"sample_id": {n}, "question": "?", "answer": "x"}}\n' for n in range(201))
    suite_in(tmp_path, "sums", SUMS | {"samples.jsonl": samples})
    (tmp_path / "suites/s.yaml").write_text(
        "{format: 1, version: '1', cases: [sums], workflows: {one: [sums]}}"
    )
    with pytest.raises(InputError, match="may have 200 cases"):
        Project.at(tmp_path).suite("s")
