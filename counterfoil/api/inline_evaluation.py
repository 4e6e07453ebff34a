"""An evaluation that is given as a dict, with the keys of an evaluation file."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from counterfoil.documents.yaml_nodes import read_yaml, write_yaml
from counterfoil.errors import InputError
from counterfoil.identity import canonical_json, digest_of_bytes
from counterfoil.project.evaluation import INLINE_LABEL, load_inline_evaluation
from counterfoil.worker.requests import Load

_ROW_DEPTH = 2


def _rows_of(frame: Any) -> list[dict[str, Any]]:
    """Of a DataFrame. A named index is a column, and a cell that pandas has as missing is empty."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    cells = (frame.reset_index(named) if named else frame).astype(object)
    rows: list[dict[str, Any]] = cells.where(cells.notna(), None).to_dict("records")
    return rows


def _as_plain_data(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    content = dict(evaluation)
    if hasattr(content.get("dataset"), "notna"):
        content["dataset"] = _rows_of(content["dataset"])
    if "budget" in content:
        raise InputError("The budget is no part of an evaluation. Pass it beside it, as in `budget=5`.")
    try:
        # Paths, Decimals and dates become text.
        plain: dict[str, Any] = json.loads(to_json(content, inf_nan_mode="null"))
    except ValueError as error:
        raise InputError(
            f"{INLINE_LABEL}: {error}. Give only text, numbers, paths, lists and dicts."
        ) from None
    return plain


def _file_name(evaluation: Mapping[str, Any]) -> str:
    """`reuse="last"`, baselines and a case's history go by it, so unrelated dicts must not share one.

    It comes from the task alone, and so outlasts a change of agents, checks or rows.
    """
    dataset = evaluation.get("dataset")
    if isinstance(dataset, list):
        dataset = sorted({column for row in dataset if isinstance(row, dict) for column in row})
    task = canonical_json([evaluation.get("prompt"), evaluation.get("inputs"), dataset])
    return f"evaluation-{digest_of_bytes(task)[-8:]}.yaml"


@contextmanager
def inline_evaluation(
    evaluation: Mapping[str, Any], implied_providers: Collection[str] | None
) -> Iterator[Load]:
    """It stands for a file in the working folder. Errors in the block name keys, not lines."""
    plain = _as_plain_data(evaluation)
    content, path = write_yaml(plain), Path.cwd().resolve() / _file_name(plain)
    try:
        yield partial(load_inline_evaluation, content, path, implied_providers)
    except InputError as error:
        if INLINE_LABEL in str(error):
            error.args = (_without_lines(str(error), content),)
        raise


def _without_lines(message: str, content: bytes) -> str:
    """Most messages name their key already. One about a row has only the line at which that starts."""
    lines = read_yaml(content, INLINE_LABEL)[1]
    rows = {line: at[1] for at, line in lines.items() if len(at) == _ROW_DEPTH and at[0] == "dataset"}

    def place(found: re.Match[str]) -> str:
        line = int(found[1])
        return f"{INLINE_LABEL} dataset[{rows[line]}]" if line in rows else INLINE_LABEL

    return re.sub(rf"{INLINE_LABEL}:(\d+)", place, message)
