"""cases/<id>/judge.yaml: what the evidence must show. An agent never sees it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from counterfoil.artifacts.trees import Files
from counterfoil.documents.document import Document, Loaded, Name
from counterfoil.documents.yaml_nodes import Location
from counterfoil.errors import InputError
from counterfoil.formats.checks import fitting
from counterfoil.formats.checks.choice import Check
from counterfoil.formats.open_cases import PlacedCheck
from counterfoil.formats.registry import Registry
from counterfoil.formats.semantic import Semantic

JUDGE_FILE = "judge.yaml"

Layer = Literal["regression", "agent", "live", "content"]
Bucket = Literal[
    "contract",
    "workflow",
    "execution_contract",
    "evidence_collection",
    "critical_evidence",
    "evidence_routing",
    "diagnosis",
]
# Failing one of these makes a trial invalid.
_COMPARABILITY = ("contract", "workflow", "execution_contract", "evidence_collection")


class Assertion(Document):
    id: Name
    """Fixed, and used once in the suite."""
    layer: Layer
    bucket: Bucket
    check: Check


class Expectations(Document):
    assertions: list[Assertion] = Field(min_length=1)
    mode: Literal["deterministic", "blended"] = "deterministic"
    """`blended` asks for a second opinion on the diagnosis, which changes no verdict."""
    semantic: Semantic | None = None

    @model_validator(mode="after")
    def _has_something_to_blend(self) -> Self:
        if self.mode == "blended" and self.semantic is None:
            raise ValueError("`mode: blended` needs `semantic`, with its criteria")
        if self.mode == "blended" and all(each.bucket != "diagnosis" for each in self.assertions):
            raise ValueError("`mode: blended` supplements the `diagnosis` bucket, which has no assertion")
        return self


def load_expectations(files: Files, registry: Registry) -> dict[str, Loaded[Expectations]]:
    """Every case's judge.yaml, checked against the suite."""
    if registry.is_open:
        return _of_open_cases(registry)
    found: dict[str, Loaded[Expectations]] = {}
    first_use: dict[str, str] = {}
    for case_id, case in registry.cases.items():
        path = registry.path_in_case(case_id, JUDGE_FILE)
        if not files.exists(path):
            raise InputError(f"{case.name}:1: the file {files.label(path)} is missing. Each case needs one.")
        loaded = found[case_id] = registry.load_in_case(Expectations, case_id, JUDGE_FILE)
        for index, assertion in enumerate(loaded.value.assertions):
            at: Location = ("assertions", index)
            if earlier := first_use.get(assertion.id):
                raise loaded.error((*at, "id"), f"the id {assertion.id!r} is already used at {earlier}.")
            first_use[assertion.id] = f"{loaded.name}:{loaded.lines.get(at, 1)}"
            for place, cause in _problems(assertion, case_id, registry):
                raise loaded.error((*at, *place), cause)
        for index, name in enumerate(loaded.value.semantic.files if loaded.value.semantic else ()):
            for place, cause in fitting.undelivered(("semantic", "files", index), name, case.value):
                raise loaded.error(place, cause)
    return found


def _of_open_cases(registry: Registry) -> dict[str, Loaded[Expectations]]:
    """All of an open case's checks weigh the same. Samples that have the same checks share them."""
    found: dict[str, Loaded[Expectations]] = {}
    shared: dict[int, Expectations] = {}
    for case_id, checks in registry.open_checks.items():
        case = registry.cases[case_id]
        if id(checks) not in shared:
            for placed in checks.values():
                for place, cause in fitting.problems(placed.check.body, case_id, registry):
                    raise case.error((*placed.at, *place), cause)
            shared[id(checks)] = Expectations(assertions=[_asserting(*each) for each in checks.items()])
        found[case_id] = Loaded(shared[id(checks)], case.name, case.lines)
    return found


def _asserting(assertion_id: str, placed: PlacedCheck) -> Assertion:
    layer: Layer = "agent" if placed.check.name in ("purchases", "refused", "usage") else "content"
    return Assertion.model_construct(
        id=assertion_id, layer=layer, bucket="critical_evidence", check=placed.check
    )


def _problems(assertion: Assertion, case_id: str, registry: Registry) -> fitting.Problems:
    check = assertion.check
    if check.body.is_conduct and assertion.bucket in _COMPARABILITY:
        yield (
            ("bucket",),
            f"failing `{assertion.bucket}` makes a trial invalid, but failing a `{check.name}` "
            "check must make it fail. Use `critical_evidence`.",
        )
    for place, cause in fitting.problems(check.body, case_id, registry):
        yield ("check", check.name, *place), cause
