"""Datasets in the forms that people have them, their ids, and placeholders."""

import csv
import datetime
import io
import json
import subprocess
import sys
import zipfile

import openpyxl
import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.documents.document import is_name, parse_yaml
from counterfoil.errors import InputError
from counterfoil.suites.datasets.samples import read_samples, samples_from_rows
from counterfoil.suites.datasets.templates import Template

HEADER = ["SKU", "Product Name", "Price", "Idea"]
ROWS = [
    ["007", "Café cup", "1.10", 'On a "table", by the window; at dawn'],
    ["A-2", "茶壶", "1,234.50", "Two lines:\nsteam | tea"],
    ["A-3", " Spoon ", "3", '"Stir" it'],
]
FIELDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def workbook(*sheets, formats=()):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    for cell, code in formats:
        book.worksheets[0][cell].number_format = code
    book.save(saved)
    return saved.getvalue()


def with_part(book, name, change):
    saved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part.endswith(name) else old.read(part))
    return saved.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(Folder(tmp_path), name, **options)

    return read


def template(text):
    return Template(*parse_yaml(text.encode(), "ads.yaml"), "ads.yaml")


def filled(text, sample):
    return template(json.dumps({"prompt": text})).fill(sample)["prompt"]


TABLE = [HEADER, *ROWS]
TITLED = [["Spring products"], ["Exported", "2026-01-05"], [], HEADER, ROWS[0], [], *ROWS[1:], [""] * 4]
FORMS = {
    "commas.csv": delimited(TABLE),
    "semicolons.csv": delimited(TABLE, ";"),
    "bars.csv": delimited(TABLE, "|"),
    "tabs.csv": delimited(TABLE, "\t"),
    "quoted.tsv": delimited(TABLE, "\t"),
    "all-quoted.tsv": delimited(TABLE, "\t", quoting=csv.QUOTE_ALL),
    "mark.CSV": delimited(TABLE).encode("utf-8-sig"),
    "wide.csv": delimited(TABLE).encode("utf-16"),
    "unicode-text.txt": delimited(TABLE, "\t").encode("utf-16"),
    "old-mac.csv": delimited(TABLE, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "declared.csv": "sep=;\r\n" + delimited(TABLE, ";"),
    "spaced.csv": delimited(TABLE, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "titled.csv": delimited(TITLED, ";"),
    "indexed.csv": delimited([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]),
    "joined.csv": delimited(TABLE[:2]) + delimited([HEADER, *ROWS[1:]]),
    "sheet.xlsx": workbook(TABLE, []),
    "titled.xlsx": workbook(TITLED),
    "list.json": json.dumps(FIELDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "tags": ["a"], "data": FIELDS}).encode("utf-16"),
    "lines.jsonl": "\n\n".join(map(json.dumps, FIELDS)).encode("utf-8-sig"),
    "list.jsonl": json.dumps(FIELDS, indent=2),
    "lines.json": "\n".join(map(json.dumps, FIELDS)),
}


@pytest.mark.parametrize("columns", [(), ["product name"]])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_cells_and_ids(read, name, columns):
    samples = read(name, FORMS[name], columns=columns)
    assert [sample.fields for sample in samples] == FIELDS
    assert [sample.id for sample in samples] == [each.id for each in samples_from_rows(FIELDS, str)]


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        ("p.txt", 'A cup, red\r\n\r\n"Hi" she said \r\n007', ["A cup, red", '"Hi" she said', "007"]),
        ("p.txt", "prompt\nA cup\n", ["A cup"]),
        ("p.json", '["A cup", "A pot"]', ["A cup", "A pot"]),
        (
            "p.csv",
            'Prompt\nA cup, red\n"A pot, blue"\nA jug, old\n',
            ["A cup, red", "A pot, blue", "A jug, old"],
        ),
        ("p.csv", "Prompt\n\nprompt,Kind\nA cup,x\n", ["A cup"]),
        ("p.csv", "Price, EUR;prompt\n1,5;A cup\n", ["A cup"]),
        ("p.csv", "prompt,Kind,Note\nA cup,x\nA pot,y,z\n", ["A cup", "A pot"]),
        ("p.tsv", 'prompt\tKind\n"H I" on a wall\tx\nA 5" nail\ty\n', ['"H I" on a wall', 'A 5" nail']),
        ("p.tsv", 'prompt\tKind\n"Hello"\tx\nA cup\ty\n', ['"Hello"', "A cup"]),
        ("p.tsv", 'prompt\tKind\n"Never closed\tx\nA cup\ty\n', ['"Never closed', "A cup"]),
        ("p.tsv", 'prompt\tKind\n"A cup, red"\tx\n', ["A cup, red"]),
        ("p.tsv", 'prompt\tKind\n"Hi, you"\tx\nSay "hi"\ty\n', ['"Hi, you"', 'Say "hi"']),
        ("p.xlsx", workbook([["Read me first"]], [["prompt"], ["A cup"]]), ["A cup"]),
    ],
    ids=range(13),
)
def test_a_prompt_is_exactly_what_was_typed(read, name, content, prompts):
    assert [filled("{{prompt}}", each) for each in read(name, content, columns=["prompt"])] == prompts


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (2.675, "0.00", "2.68"),
        (0.1 + 0.2, "General", "0.3"),
        (4006381333931, "General", "4006381333931"),
        (0.25, "0%", "25%"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-5, '_($* #,##0.00_);_($* (#,##0.00);_($* "-"??_);_(@_)', "$(5.00)"),
        (True, "General", "TRUE"),
        (datetime.date(2026, 2, 1), "mm-dd-yy", "2026-02-01"),
        (datetime.date(2026, 2, 1), "d mmm yyyy", "1 Feb 2026"),
        (datetime.time(9, 5), "h:mm", "9:05"),
        ("a_x000D_\nb", "General", "a\nb"),
    ],
)
def test_a_workbooks_cell_is_what_the_sheet_shows(read, value, code, shown):
    (sample,) = read("p.xlsx", workbook([["cell"], [value]], formats=[("A2", code)]))
    assert sample.fields["cell"].replace("$ ", "$") == shown


def test_rows_beyond_a_sheets_declared_size_are_read(read):
    book = with_part(workbook(TABLE), "sheet1.xml", lambda xml: xml.replace(b"A1:D4", b"A1:A1"))
    assert [sample.fields for sample in read("p.xlsx", book)] == FIELDS


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("p.csv", "prompt\nA cup\nCafé\n".encode("cp1252"), "p.csv:3: this is not UTF-8"),
        ("p.csv", "prompt,Kind\nA cup, red,x\n", "p.csv:2: this row has 3 cells"),
        ("p.csv", "prompt,Kind\nA pot,\nA cup, red,\n", "p.csv:3: this row has 3 cells"),
        ("p.csv", "prompt,Kind,Note\nA cup\nin red,x,y\n", "p.csv:2: this row has 1 cell,"),
        ("p.csv", 'prompt,Kind\nA pot,x\n"A cup,x\nA jug,y\n', "p.csv:3: a cell begins with a quotation"),
        ("p.tsv", 'prompt\tKind\n"A cup\tx\nA nail of 5"\ty\n', "p.tsv:3: this could be a row, or the rest"),
        ("p.csv", "a,b;c\n1,2;3\n", "separated by commas or by semicolons"),
        (
            "p.csv",
            "Text,Kind\nA cup,image\nA pot,prompt\nA jug,image\n",
            "p.csv:3: either this row or one above",
        ),
        ("p.csv", "prompt,Price\nA cup,1\nTotal,1\n", "p.csv:3: this looks like a row of totals"),
        ("p.csv", "```csv\nprompt\nA cup\n```\n", "code fence"),
        ("p.csv", "prompt,Kind\n", "p.csv:1: the dataset has no samples"),
        ("p.csv", "", "p.csv:1: the dataset has no samples"),
        ("p.csv", "prompt,prompt\na,b\n", "has it twice"),
        ("p.csv", "prompt,Kind\n#REF!,b\n", "p.csv:2, in ads.yaml:1: prompt: the column 'prompt' cannot be"),
        ("p.xlsx", workbook([["prompt"], ["a"], ["=A2"]]), "p.xlsx:3, in ads.yaml:1: prompt: the column"),
        ("p.xlsx", workbook([["prompt"], ["a"]], [["prompt"], ["b"]]), "could both be the dataset"),
        ("p.xlsx", "prompt\nA cup\n", "is no .xlsx workbook"),
        ("p.xls", "x", "a dataset's name ends in"),
        ("p.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "both 'train' and 'test'"),
        ("p.json", '{"prompt": "A cup", "tags": ["red"]}', "must hold a list of samples"),
        ("p.json", '[\n{"prompt": "A cup"},\n]', "broken JSON"),
        ("p.json", '[["A cup"]]', "p.json, item 1: a sample is one object"),
    ],
    ids=range(22),
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(read, name, content, said):
    with pytest.raises(InputError) as refused:
        [filled("{{prompt}}", each) for each in read(name, content, columns=["prompt"])]
    assert said in str(refused.value)


def ids_of(rows, **options):
    return [sample.id for sample in samples_from_rows(rows, lambda index: f"ads.yaml:{index}", **options)]


def test_ids_survive_reordering_and_added_rows_and_twins_stay_apart():
    cup, pot, twin = ids_of(["A red cup", "A pot", "A red cup"])
    assert (cup, twin) == ("a-red-cup-vqfvshpcvj", f"{cup}-2")
    assert ids_of(["A jug", "A pot", "A red cup", "A red cup"])[1:] == [pot, cup, twin]


def test_an_id_takes_no_words_from_a_column_that_the_agent_is_not_given():
    (found,) = ids_of([{"Answer": "a red cup", "Photo": "p/1.jpg"}], shown=["photo"])
    assert found.startswith("p-1-jpg-")


@pytest.mark.parametrize("text", ["AB 12/3", "..", "../c", "x" * 300, "हिंदी " * 20, "🎨", "\u0301a", "a."])
def test_every_id_can_name_a_folder(text):
    for (found,) in (ids_of([text]), ids_of([{"SKU": text}], id_column="sku")):
        assert is_name(found)
        assert len(found) <= 40
        assert not found.endswith(".")


def test_an_id_column_is_kept_as_typed_and_must_tell_the_rows_apart():
    found = ids_of([{"SKU": each} for each in ("007", "AB 12/3", "AB/12 3")], id_column="SKU")
    assert [each[:8] for each in found] == ["007", "AB-12-3-", "AB-12-3-"]
    for rows, said in [
        ([{"SKU": "a"}, {"SKU": "A "}], "ads.yaml:1: the SKU 'A ' is already used at ads.yaml:0"),
        ([{"SKU": "a"}, {"SKU": " "}], "ads.yaml:1: this row has no 'SKU'"),
        ([{"SKUs": "a"}], "no column 'SKU' for the ids. Did you mean 'SKUs'?"),
    ]:
        with pytest.raises(InputError, match=said):
            ids_of(rows, id_column="SKU")


(SAMPLE,) = samples_from_rows(
    [{"Product Name": "{{名前}}", "名前": "茶", "No.": 7, "Note": " ", "parts": [{"kind": "lid"}]}],
    lambda _: "p.csv:2",
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("An ad for {{ product name }}.", "An ad for {{名前}}."),
        ("{{名前}}{{No.}}", "茶7"),
        ("{{parts[0].kind}}, {{parts.0.kind}}", "lid, lid"),
        ("{{parts}}", [{"kind": "lid"}]),
        ('{"a": {"b": {{No.}}}} {{"c": 1}} x{2} {other}', '{"a": {"b": 7}} {{"c": 1}} x{2} {other}'),
        ('{{"{{"}}名前}} {{"{"}}Note}', "{{名前}} {Note}"),
    ],
)
def test_a_placeholder_names_any_column(text, expected):
    assert filled(text, SAMPLE) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{{Prodct Name}}", "no field 'Prodct Name'. Did you mean 'Product Name'?"),
        ("{{Note}}", "'Note' is empty in this row"),
        ("{{parts[1].kind}}", "'parts' has no '1'"),
        ("{{parts[0].knd}}", "Did you mean 'kind'?"),
        ("Of {{parts}}", "cannot stand in a text"),
        ("{{名前 | upper}}", "no field '名前 | upper'"),
        ("{{}}", "no field ''"),
        ("For {{Product Name}.", "is no placeholder"),
        ("For {Product Name}}.", "Write {{Product Name}}"),
        ("For ${名前}.", "Write {{名前}}"),
        ("For ｛｛名前｝｝", "is no placeholder"),
        ("{% if Note %}", "is no placeholder"),
    ],
)
def test_what_cannot_be_filled_is_an_error_that_names_the_row(text, said):
    with pytest.raises(InputError) as refused:
        filled(text, SAMPLE)
    assert str(refused.value).startswith("p.csv:2, in ads.yaml:1: prompt: ")
    assert said in str(refused.value)


def test_a_template_lists_its_placeholders():
    assert template('a: ["{{ x y }} {{z.w}}"]\nb: {c: \'{{"{"}}\'}').placeholders() == {"x y", "z.w"}


def sheet_of(rows):
    return with_part(
        workbook([["prompt"]]), "sheet1.xml", lambda xml: xml.replace(b"</row>", b"</row>" + rows)
    )


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("p.csv", lambda: "prompt\n" + "x\n" * 100_001, "p.csv:100002: a dataset may have 100,000 samples"),
        ("p.txt", lambda: "x\n" * 100_001, "p.txt:100001: a dataset may have 100,000 samples"),
        ("p.jsonl", lambda: "x" * (2 << 20), "p.jsonl:1: a line may have"),
        ("p.csv", lambda: "prompt,b\n" + ("," * 900_000 + "\n") * 6, "5,000,000 cells"),
        ("p.json", lambda: "[" + "0," * 5_000_001 + "0]", "5,000,000 cells"),
        ("p.xlsx", lambda: sheet_of(b"<row>" + b"<c/>" * 2_000_000 + b"</row>"), "MiB in a row"),
        ("p.xlsx", lambda: sheet_of(b"<row><c/></row>" * 3_000_001), "XML elements"),
        ("p.xlsx", lambda: sheet_of(b'<row r="99999999999"/>'), "a sheet may have 1,048,576 rows"),
        ("p.xlsx", lambda: sheet_of(b'<row><c r="XFD1"/></row>' * 400), "5,000,000 cells"),
    ],
    ids=range(9),
)
def test_a_file_past_a_limit_is_refused(read, name, content, said):
    with pytest.raises(InputError, match=said):
        read(name, content())


def test_the_workbook_reader_is_loaded_only_for_a_workbook():
    code = "import sys, counterfoil.suites.registry; sys.exit('openpyxl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("text", ["prompt: {{Idea}}", "prompt: {{Idea}}, at dawn"])
def test_a_placeholder_without_quotes_is_named_as_the_cause(text):
    with pytest.raises(InputError, match="begins with a placeholder needs quotes"):
        template(text)
