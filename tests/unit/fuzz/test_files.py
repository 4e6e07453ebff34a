"""Whatever is in a file that a person or an agent wrote, it is read or refused by name."""

import contextlib
import json
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from counterfoil.artifacts.trees import Folder
from counterfoil.documents.document import parse_document, parse_json
from counterfoil.errors import InputError
from counterfoil.formats.answers import DELIVERED_FORMATS as ANSWERS
from counterfoil.formats.checkpoint import Checkpoint
from counterfoil.formats.checks import json_paths
from counterfoil.formats.schemas import FILE_FORMATS
from counterfoil.identity import digest_of_json
from counterfoil.money import format_amount, parse_amount
from counterfoil.providers.plan import parse_plan
from counterfoil.suites.datasets.samples import read_samples
from tests.support.paths import ROOT
from tests.unit.fuzz.strategies import damaged, fuzzed, json_values


def shipped(name):
    pattern = FILE_FORMATS[name].pattern
    paths = [*ROOT.glob(f"fixtures/suites/*/{pattern}"), *ROOT.glob(f"counterfoil/providers/{pattern}")]
    return st.sampled_from([path.read_bytes() for path in sorted(paths)])


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_a_damaged_yaml_file(name):
    @fuzzed
    @given(shipped(name).flatmap(damaged))
    @example(rb'format: "\UFFFFFFFF"')
    def read(data):
        try:
            value = parse_document(FILE_FORMATS[name].model, data, "file.yaml").value
        except InputError as error:
            assert str(error).startswith("file.yaml:")  # noqa: PT017 - either outcome is right
        else:
            # What is accepted is later hashed and sent to the services.
            assert digest_of_json(value.model_dump(mode="json")).startswith("sha256:")

    read()


@pytest.mark.parametrize("text", [r'"\ud800"', r'"a\0b"'])
def test_text_that_could_not_be_stored_is_refused_where_it_stands(text):
    with pytest.raises(InputError, match=r"case\.yaml:2: "):
        parse_document(FILE_FORMATS["case"].model, f"\nprompt: {{text: {text}}}".encode(), "case.yaml")


def test_an_emoji_may_be_escaped_as_in_json():
    case = parse_document(
        FILE_FORMATS["case"].model, json.dumps({"prompt": {"text": "☕😀"}}).encode(), "case.yaml"
    )
    assert case.value.prompt.text == "☕😀"


@fuzzed
@given(damaged(b'{"sample_id": "a", "n": 1.50, "deep": [{"x": true}]}\n{"sample_id": 2, "text": "b"}\n'))
@example(data=rb'{"sample_id": "a", "text": "\ud800"}')
def test_a_damaged_dataset(tmp_path, data):
    (tmp_path / "s.jsonl").write_bytes(data)
    try:
        samples = read_samples(Folder(tmp_path), "s.jsonl")
    except InputError as error:
        assert "s.jsonl:" in str(error)  # noqa: PT017
    else:
        assert json.dumps([each.fields for each in samples], ensure_ascii=False).encode()


WRITTEN = {
    Checkpoint: b'{"run_id": "r", "phase": "BLOCKED", "blocker": {"reason": "a", "evidence": "b"}}',
    ANSWERS["clip_analysis.json"]: b'{"events": [{"start": 1.5, "what": "a"}], "offset": 2}',
    ANSWERS["self_assessment.json"]: b'{"items": {"a/b": {"done": true}}, "submitted": {"image": 1}}',
    ANSWERS[
        "analysis_patch.json"
    ]: b'{"subject": {"id": "c", "from": "2026-01-05T10:00Z"}, "root_cause": "x"}',
}


@pytest.mark.parametrize("model", WRITTEN)
def test_a_damaged_file_of_an_agents(model):
    @fuzzed
    @given(damaged(WRITTEN[model]))
    def read(data):
        try:
            assert isinstance(parse_json(model, data, "it.json"), model)
        except InputError as error:
            assert str(error).encode().startswith(b"it.json")  # noqa: PT017

    read()


@fuzzed
@given(damaged(b'{"route": "images/edits", "body": {"n": 1, "image": {"$input": "photo"}}}'))
def test_a_damaged_plan(data):
    try:
        assert parse_plan(data, "plan.json").route
    except InputError as error:
        assert str(error).encode().startswith(b"plan.json:")  # noqa: PT017


@fuzzed
@given(damaged(b"a[?@.b == 'x' && search(@.c, 'y+')]..d[0:2].*"), json_values)
@example(b"a[?@.b == 1e999]", None)
def test_a_damaged_json_path(path, document):
    with contextlib.suppress(ValueError):
        assert isinstance(json_paths.select(path.decode(errors="replace"), document), list)


@fuzzed
@given(st.from_regex(r" ?[0-9]{0,12}\.?[0-9]{0,40} ?", fullmatch=True) | st.text(max_size=8))
@example("1." + "0" * 30 + "1")
def test_an_amount_is_exact_or_refused(text):
    try:
        micros = parse_amount(text)
    except InputError:
        return
    assert Fraction(Decimal(text)) == Fraction(micros, 10**6)
    assert parse_amount(format_amount(micros)) == micros
