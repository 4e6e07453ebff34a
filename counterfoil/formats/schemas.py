"""JSON Schemas of the YAML files, so that an editor can complete and check them."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from counterfoil.formats.case import Case
from counterfoil.formats.config import Config
from counterfoil.formats.evaluation import Evaluation
from counterfoil.formats.expectations import Expectations
from counterfoil.formats.rubric import Rubric
from counterfoil.formats.suite import Suite
from counterfoil.formats.truth import TRUTH_FILE, Truth
from counterfoil.home import CONFIG_FILE
from counterfoil.providers.profile import ProfileFile


@dataclass(frozen=True)
class FileFormat:
    model: type[BaseModel]
    # Where such files are, from the project's folder.
    pattern: str


FILE_FORMATS = {
    "counterfoil": FileFormat(Config, CONFIG_FILE),
    # It may have any name. This is the one that `init --eval` gives it.
    "evaluation": FileFormat(Evaluation, "ads.yaml"),
    "suite": FileFormat(Suite, "suites/*.yaml"),
    "case": FileFormat(Case, "cases/*/case.yaml"),
    "judge": FileFormat(Expectations, "cases/*/judge.yaml"),
    "rubric": FileFormat(Rubric, "rubrics/*.yaml"),
    "truth": FileFormat(Truth, f"**/{TRUTH_FILE}"),
    "profile": FileFormat(ProfileFile, "profiles/*.yaml"),
}


def _widen_for_yaml(schema: Any) -> Any:
    """A text field takes `1.10` or `true` unquoted, and a section may have all its lines commented out."""
    if isinstance(schema, list):
        return [_widen_for_yaml(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    widened = {name: _widen_for_yaml(value) for name, value in schema.items()}
    if schema.get("type") == "string" and not {"enum", "const"} & set(schema):
        widened["type"] = ["string", "number", "boolean"]
    elif schema.get("type") == "array" or (schema.get("type") == "object" and "properties" not in schema):
        widened["type"] = [schema["type"], "null"]
    return widened


def schema_of(name: str) -> dict[str, Any]:
    file_format = FILE_FORMATS[name]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_widen_for_yaml(file_format.model.model_json_schema()),
        "title": f"Counterfoil: {file_format.pattern}",
    }
