"""Rows from an Excel workbook, with each cell as the sheet shows it."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from xlfmt import format_value

from counterfoil.artifacts.trees import Files
from counterfoil.documents.yaml_nodes import checked_text
from counterfoil.errors import InputError
from counterfoil.suites.datasets.rows import MAX_FILE_BYTES, CellCounter, DatasetRow
from counterfoil.suites.datasets.tables import (
    HEAD_ROWS,
    RawRow,
    count_named,
    named_rows,
    split_at_header,
    without_blanks,
)

_MAX_ELEMENTS = 6_000_000
# Only rows and shared strings are parsed one by one. Anything else is in memory whole.
_MAX_BLOCK_BYTES = 2 << 20
_LAST_ROW = 1_048_576
# Excel shows these built-in formats in the order of the reader's own country.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_NOT_CALCULATED = "its formula has no saved value. Open the file in a spreadsheet, and save it again"

# Gives the row and the position of each cell that holds a formula.
_Formulas = Callable[[], set[tuple[int, int]]]


class _BoundedArchive(ZipFile):
    """Measures each part before it is parsed, since a small archive can unpack to any size."""

    def __init__(self, file: IO[bytes], label: str) -> None:
        super().__init__(file)
        self._label = label
        self._measured: set[str] = set()
        self._bytes = self._elements = 0

    def open(self, name: str | ZipInfo, *args: Any, **kwargs: Any) -> IO[bytes]:
        part = name if isinstance(name, ZipInfo) else self.getinfo(name)
        if part.filename not in self._measured:
            self._measured.add(part.filename)
            self._measure(part)
        return super().open(name, *args, **kwargs)

    def _measure(self, part: ZipInfo) -> None:
        self._bytes += part.file_size
        if self._bytes > MAX_FILE_BYTES:
            raise self._too_large(f"may unpack to {MAX_FILE_BYTES >> 20} MiB")
        with super().open(part) as file:
            while block := file.read(_MAX_BLOCK_BYTES):
                self._elements += block.count(b"<") - block.count(b"</")
                if self._elements > _MAX_ELEMENTS:
                    raise self._too_large(f"may have {_MAX_ELEMENTS:,} XML elements, about two for a cell")
                if len(block) == _MAX_BLOCK_BYTES and b"row>" not in block and b"si>" not in block:
                    raise self._too_large(f"may have {_MAX_BLOCK_BYTES >> 20} MiB in a row, or of styles")

    def _too_large(self, limit: str) -> InputError:
        return InputError(f"{self._label}:1: a workbook {limit}. Save the sheet as CSV.")


@contextmanager
def _visible_sheets(files: Files, path: str, *, formulas: bool) -> Iterator[dict[str, Any]]:
    label = files.label(path)
    with files.open(path) as file, warnings.catch_warnings():
        # They are about what would be lost if the workbook were written again.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            reader = ExcelReader(file, read_only=True, data_only=not formulas, keep_links=False)
            reader.archive = _BoundedArchive(file, label)  # type: ignore[arg-type]
            reader.read()
            yield {sheet.title: sheet for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"}
        except InputError:
            raise
        except Exception as error:  # noqa: BLE001 - a damaged workbook raises every kind
            raise InputError(
                f"{label}:1: this is damaged, has a password, or is no .xlsx workbook "
                f"({str(error).splitlines()[0][:100] if str(error) else type(error).__name__}). "
                "Save it again as .xlsx or CSV."
            ) from None


def _typed_number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{Decimal(f'{value:.15g}'):f}"


def _displayed_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return checked_text(unescape(value)).replace("\r\n", "\n")
    code = cell.number_format or "General"
    if type(value) in (int, float) and code in ("General", "@"):
        # A narrow column shortens a bar code to 4.00638E+12. This is what was typed.
        return _typed_number(value)
    return str(format_value(value, _LOCAL_DATES.get(code, code))).strip()


def _stored_text(cell: Any) -> str:
    """A format may show 0.003 as $0.00, and a time as its date."""
    if isinstance(cell.value, date):
        return cell.value.isoformat()
    if type(cell.value) not in (int, float):
        return _displayed_text(cell)
    sign = re.search("[€£¥₹]", cell.number_format or "")
    return f"{sign[0] if sign else ''}{_typed_number(cell.value)}"


def _cells(sheet: Any, label: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
    # The size that a sheet declares is often wrong, and rows beyond it would be dropped.
    sheet.reset_dimensions()
    counter = CellCounter(label)
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _LAST_ROW:
            raise InputError(f"{label}:{number}: a sheet may have {_LAST_ROW:,} rows.")
        counter.add(len(cells), number)
        yield number, cells


def _record(number: int, cells: tuple[Any, ...], formulas: _Formulas, figures: bool) -> RawRow:
    shown, unusable = [], {}
    for index, cell in enumerate(cells):
        try:
            shown.append(_stored_text(cell) if figures else _displayed_text(cell))
        except (ValueError, ArithmeticError) as error:
            shown.append("")
            unusable[index] = f"it cannot be shown as text ({error}). Type it again in a Text cell"
        has_no_value = isinstance(cell, ReadOnlyCell) and cell.value is None and cell.data_type == "n"
        if has_no_value and (number, index) in formulas():
            unusable[index] = _NOT_CALCULATED
    return RawRow(number, shown, unusable=unusable)


def _records(sheet: Any, label: str, formulas: _Formulas = set, *, figures: bool = False) -> Iterator[RawRow]:
    return without_blanks(_record(number, cells, formulas, figures) for number, cells in _cells(sheet, label))


def _choose_sheet(sheets: dict[str, Any], label: str, columns: Collection[str]) -> str | None:
    heads = {title: list(islice(_records(sheet, label), HEAD_ROWS)) for title, sheet in sheets.items()}
    named = {title: max(count_named(row, columns) for row in head) for title, head in heads.items() if head}
    found = [title for title, count in named.items() if count == max(named.values())]
    if len(found) > 1:
        raise InputError(
            f"{label}:1: the sheets {found[0]!r} and {found[1]!r} could both be the dataset. "
            "Hide or remove all but one."
        )
    return found[0] if found else None


def _formulas(files: Files, path: str, title: str) -> set[tuple[int, int]]:
    """A program that writes a formula may save no value for it, and the cell then reads as empty."""
    with _visible_sheets(files, path, formulas=True) as sheets:
        return {
            (number, index)
            for number, cells in _cells(sheets[title], files.label(path))
            for index, cell in enumerate(cells)
            if cell.data_type == "f"
        }


def read_xlsx(
    files: Files, path: str, columns: Collection[str], *, figures: bool = False
) -> Iterator[DatasetRow]:
    label = files.label(path)
    with _visible_sheets(files, path, formulas=False) as sheets:
        if (title := _choose_sheet(sheets, label, columns)) is None:
            return
        # It takes a second reading, so it waits for the first cell that has no value.
        formulas = cache(lambda: _formulas(files, path, title))
        table = split_at_header(_records(sheets[title], label, formulas, figures=figures), label, columns)
    if table:
        yield from named_rows(*table, label, figures=figures)
