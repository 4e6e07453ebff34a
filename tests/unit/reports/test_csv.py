"""A cell of an export stays text."""

import csv
import io

import pytest

from counterfoil.reports.export import write_csv


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("+1", "'+1"),
        ("-2+3", "'-2+3"),
        ("\t=1", "' =1"),
        ("\uff1d1", "'\uff1d1"),
        ("a;=1", "a;'=1"),
        ("\r=1\x1b[2J\x00", r"\r=1\x1b[2J\x00"),
        ('a",=1\n=2', 'a",=1 =2'),
        ("fal-ai/flux", "fal-ai/flux"),
    ],
)
def test_no_cell_starts_a_formula_or_holds_a_control_character(text, cell):
    write_csv(stream := io.StringIO(), ["detail"], [{"detail": text}])
    assert list(csv.reader(io.StringIO(stream.getvalue())))[1:] == [[cell]]
