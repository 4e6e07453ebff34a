"""Reads a model's input fields from the OpenAPI document that its provider publishes. No I/O."""

from collections.abc import Iterator, Mapping

from counterfoil.providers.patterns import matches
from counterfoil.providers.probe import SchemaPlace
from counterfoil.providers.profile import Profile
from counterfoil.providers.selectors import select, spell
from counterfoil.v1.submitter_pb2 import OfferedParameter
from counterfoil_submitter.refusals import plain

_Schema = Mapping[str, object]


def _object(holder: object, name: str) -> _Schema:
    value = holder.get(name) if isinstance(holder, Mapping) else None
    return value if isinstance(value, Mapping) else {}


def _list(holder: _Schema, name: str) -> list[object]:
    value = holder.get(name)
    return value if isinstance(value, list) else []


def _merged(schema: object, named: _Schema) -> _Schema:
    """With what it refers to, one level deep, which is how enumerations are written."""
    merged: dict[str, object] = {}
    for part in [*_list(schema, "allOf"), schema] if isinstance(schema, Mapping) else ():
        if isinstance(part, Mapping):
            merged |= {**_object(named, str(part.get("$ref", "")).rpartition("/")[2]), **part}
    return merged


def _bound(schema: _Schema, name: str) -> float | None:
    value = schema.get(name)
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None


def _parameter(name: str, given: object, named: _Schema) -> OfferedParameter:
    schema = _merged(given, named)
    forms = [_merged(each, named) for each in _list(schema, "anyOf") or _list(schema, "oneOf")] or [schema]
    forms = [form for form in forms if form.get("type") != "null"]
    parameter = OfferedParameter(name=plain(name, 200))
    if all("enum" in form for form in forms):
        choices = (spell(choice) for form in forms for choice in _list(form, "enum"))
        parameter.choices.extend(plain(choice, 200) for choice in choices if choice is not None)
    if len(forms) == 1:
        bounds = {**schema, **forms[0]}
        parameter.MergeFrom(
            OfferedParameter(minimum=_bound(bounds, "minimum"), maximum=_bound(bounds, "maximum"))
        )
    return parameter


def parameters_in(document: object, place: SchemaPlace, profile: Profile) -> Iterator[OfferedParameter]:
    """Nothing if the document does not describe exactly one input."""
    named = _object(_object(document, "components"), "schemas")
    # A schema that another refers to is only a part of that one.
    parts = {str(each).rpartition("/")[2] for each in select("body.**.$ref", {"body": named})}
    inputs = [name for name in named if matches(name, [place.name]) and name not in parts]
    if len(inputs) != 1:
        return
    schema = _object(named, inputs[0])
    common_names = {
        source.at: name
        for route in profile.purchases
        for name, sources in route.params.items()
        for source in sources
        if not (source.pattern or source.divided_by)
    }
    for name, given in _object(schema, "properties").items():
        parameter = _parameter(name, given, named)
        parameter.required = name in _list(schema, "required")
        parameter.common_name = common_names.get(f"{place.fields_at}.{name}", "")
        yield parameter
