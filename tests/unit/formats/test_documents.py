from decimal import Decimal

import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.documents.document import parse_document
from counterfoil.errors import InputError
from counterfoil.formats.case import Case
from counterfoil.formats.config import parse_config
from counterfoil.formats.expectations import Expectations
from counterfoil.formats.suite import Suite
from counterfoil.identity import digest_of_json
from counterfoil.money import format_amount, parse_amount
from counterfoil.providers.config import Provider

SUITE = "format: 1\nversion: 1.10\ncases: [no, 007, 案例]\nworkflows: {04: [no]}\n"


@pytest.mark.parametrize(
    "data",
    [SUITE.encode(), SUITE.encode("utf-8-sig"), SUITE.encode("utf-16"), SUITE.replace("\n", "\r\n").encode()],
)
def test_unquoted_values_mean_what_was_typed_however_the_file_was_saved(data):
    suite = parse_document(Suite, data, "s.yaml").value
    assert (suite.version, suite.cases, suite.workflows) == ("1.10", ["no", "007", "案例"], {"04": ["no"]})


@pytest.mark.parametrize("name", ["हिंदी", "ชื่อ", "தமிழ்", "cafe\u0301"])
def test_an_id_may_be_in_a_script_that_has_marks(name):
    text = f"prompt: {{text: a}}\ninputs: {{{name}: {{from: {name}/{name}}}}}"
    assert list(parse_document(Case, text.encode(), "case.yaml").value.inputs) == [name]
    text = "assertions: [{id: a, layer: live, bucket: diagnosis, check: {media: {item: NAME/NAME}}}]"
    assert parse_document(Expectations, text.replace("NAME", name).encode(), "judge.yaml").value.assertions


def test_an_unquoted_price_is_exact_and_anchors_can_be_merged():
    text = "providers:\n  a: &a {profile: fal, prices: [{model: m, kind: image, each: 0.10}]}"
    text += "\n  b: {<<: *a, profile: ark}"
    provider = parse_config(text.encode()).value.providers["b"]
    assert (provider.profile, provider.prices[0].each) == ("ark", Decimal("0.10"))


def test_an_emptied_section_is_absent_and_a_currency_has_one_spelling():
    config = parse_config(b"currency: usd\nagents:\n  # mine: {command: [a]}\n").value
    assert (config.currency, config.agents) == ("USD", {})


@pytest.mark.parametrize(
    "price",
    ["kind: image, each: 1", "kind: model, per_million_input_tokens: 1, per_million_output_tokens: 1"],
)
def test_the_currency_of_any_price_has_one_spelling(price):
    text = f"providers: {{a: {{profile: openai, prices: [{{model: m, currency: usd, {price}}}]}}}}"
    assert parse_config(text.encode()).value.providers["a"].prices[0].currency == "USD"


def test_a_field_of_any_type_reads_numbers_and_truth_values_unless_they_are_quoted():
    text = "prompt: {text: 42}\nitems: {a: {kind: video, role: r, "
    text += "params: {seconds: 5, audio: true, seed: '7', ratio: 16:9}}}"
    case = parse_document(Case, text.encode(), "case.yaml").value
    assert case.prompt.text == "42"
    assert case.items["a"].params == {"seconds": 5, "audio": True, "seed": "7", "ratio": "16:9"}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (b"", "s.yaml:1: the file is empty"),
        (b"- a", "s.yaml:1: expected fields"),
        (b"format: 2\nversion: a\ncases: [a]", "s.yaml:1: format: this should be 1"),
        (b"format: 1\nversion: caf\xe9", "s.yaml:2: this is not UTF-8"),
        (b"format: 1\n\tversion: 1", "Use spaces, not tabs"),
        ("format:\u00a01\nversion: 1".encode(), "no-break space"),
        ("format:\u00a01\n\n\nversion: 1".encode(), "no-break space on line 1"),
        ("format: 1\nbudgets:\n  default:\u00a0{}".encode(), "no-break space after the colon"),
        ("format: 1\nversion: a\ncases: [\u0301a]".encode(), "is not a name"),
        (b"format: 1\nversion:\ncases: [a]", "s.yaml:2: version: this has no value"),
        (b"format: 1\nversion: a\ncases: [a/b]", "s.yaml:3: cases[0]: 'a/b' is not a name"),
        (b"a: &a [*a]", "may nest 40 deep"),
        (b"a: &a {<<: *a}", "do not include themselves"),
        (b"[" * 5000, "may nest 40 deep"),
        (ALIAS_BOMB.encode(), "200,000 values"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, told):
    with pytest.raises(InputError) as refused:
        parse_document(Suite, data, "s.yaml")
    assert told in str(refused.value)


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(InputError, match="name of an environment variable") as refused:
        parse_config(b"providers: {fal: {profile: fal, key_env: sk-live-123}}")
    assert "sk-live" not in str(refused.value)


@pytest.mark.parametrize("path", ["../outside", "/etc/hostname", "link", "folder/../../outside"])
def test_a_path_must_stay_inside_its_folder(tmp_path, path):
    (tmp_path / "outside").touch()
    (tmp_path / "project").mkdir()
    (tmp_path / "project/link").symlink_to("../outside")
    with pytest.raises(InputError, match="points outside"):
        Folder(tmp_path / "project").open(path)


def test_a_digest_ignores_the_order_of_keys_but_not_of_lists():
    assert digest_of_json({"a": 1, "b": [1, 2]}) == digest_of_json({"b": [1, 2], "a": 1})
    assert digest_of_json({"a": 1, "b": [1, 2]}) != digest_of_json({"a": 1, "b": [2, 1]})
    assert digest_of_json({}) == "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"


@pytest.mark.parametrize(
    ("typed", "micros", "shown"),
    [("5", 5_000_000, "5.00"), (".1", 100_000, "0.10"), ("0.000025", 25, "0.000025")],
)
def test_amounts_are_exact(typed, micros, shown):
    assert (parse_amount(typed), format_amount(micros)) == (micros, shown)


@pytest.mark.parametrize("typed", ["-1", "1,5", "1e3", "NaN", "", "$5", "0.0000001", "9" * 20])
def test_what_is_not_plainly_an_amount_is_refused(typed):
    with pytest.raises(InputError):
        parse_amount(typed)


def test_a_schema_describes_each_field_with_the_docstring_under_it():
    schema = Provider.model_json_schema()
    assert schema["properties"]["prices"]["description"] == "The first that matches a request stands."
    assert any("description" in field for field in schema["$defs"]["Price"]["properties"].values())


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("currency: $", "currency: this should be a currency's code, such as USD, not '$'."),
        (
            "providers: {fal: {upstream: 'localhost:80'}}",
            "upstream: this should be a URL like http://host:port/path, not 'localhost:80'.",
        ),
    ],
)
def test_a_value_of_the_wrong_form_is_told_the_form_in_words(text, told):
    with pytest.raises(InputError) as raised:
        parse_config(text.encode())
    assert str(raised.value).endswith(told)


@pytest.mark.parametrize(
    ("own", "cause"),
    [("{imgae: {provider: fal}}", "which are: image"), ("{image: {provider: fall}}", "no provider 'fall'")],
)
def test_a_role_or_provider_that_the_project_lacks_is_refused(own, cause):
    text = "providers: {fal: }\nroles: {image: {provider: fal}}\nagents: {a: {command: [x], roles: OWN}}"
    with pytest.raises(InputError, match=cause):
        parse_config(text.replace("OWN", own).encode())
