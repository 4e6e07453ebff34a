"""How a `generate` agent's prompt, inputs and params become a request, by a provider's profile."""

from typing import Self
from urllib.parse import quote

from pydantic import Field, JsonValue, model_validator

from counterfoil.documents.document import Document, Value
from counterfoil.kinds import Kind
from counterfoil.providers.patterns import matches, placeholders_in
from counterfoil.providers.plan import INPUT, Plan

Fields = dict[str, JsonValue]


def _is_object(value: object) -> bool:
    return isinstance(value, dict) and INPUT not in value


def _merged_lists(base: list[JsonValue], given: list[JsonValue]) -> list[JsonValue]:
    """A given item is laid over the first one with the same fields, so a list keeps its prompt."""
    rest, merged = list(given), []
    for item in base:
        for other in rest:
            if isinstance(item, dict) and isinstance(other, dict) and item.keys() == other.keys():
                rest.remove(other)
                item = _merged(item, other)
                break
        merged.append(item)
    return merged + rest


def _merged(base: Fields, given: Fields) -> Fields:
    """A null takes its field out."""
    merged = dict(base)
    for name, value in given.items():
        old = base.get(name)
        if value is None:
            merged.pop(name, None)
        elif isinstance(old, dict) and isinstance(value, dict) and _is_object(value):
            merged[name] = _merged(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            merged[name] = _merged_lists(old, value)
        else:
            merged[name] = value
    return merged


def _filled(template: JsonValue, values: Fields) -> JsonValue:
    if isinstance(template, dict):
        return {name: _filled(child, values) for name, child in template.items()}
    if isinstance(template, list):
        return [_filled(child, values) for child in template]
    return values.get(template, template) if isinstance(template, str) else template


def inputs_named(value: JsonValue) -> set[str]:
    if isinstance(value, dict) and INPUT in value:
        return {str(value[INPUT])}
    if not isinstance(value, dict | list):
        return set()
    children = value.values() if isinstance(value, dict) else value
    return {name for child in children for name in inputs_named(child)}


class RequestTemplate(Document):
    """The request for some of a provider's models. `{model}`, `{prompt}` and `{image}` are whole values."""

    kind: Kind | None = None
    models: list[str] = Field(default_factory=lambda: ["*"])
    needs_input: bool = False
    """Only for a request that has an input."""
    route: str
    """As in a plan. It may have `{model}` in it, and `{name}` for a param that goes there alone."""
    body: dict[str, Value]
    params_in: str | None = None
    """The object of the body in which the provider takes a model's inputs. By default, the body itself."""
    params_elsewhere: dict[str, list[str]] = Field(default_factory=dict)
    """Other objects of the body, each with the fields that belong there. `*` matches any characters."""
    image: dict[str, Value] | None = None
    """The params that give these models one image. Without it, the user must say where an input goes."""

    @model_validator(mode="after")
    def _places_its_image(self) -> Self:
        if self.image is not None and not inputs_named(self.image_params("image")):
            raise ValueError('`image` needs "{image}" where the file goes')
        return self

    @property
    def route_params(self) -> set[str]:
        return placeholders_in(self.route) - {"model"}

    def applies_to(self, model: str, kind: str | None, has_input: bool) -> bool:
        fits = self.kind in (None, kind) or kind is None
        return fits and matches(model.lower(), self.models) and (has_input or not self.needs_input)

    def image_params(self, name: str) -> Fields:
        return {
            field: _filled(value, {"{image}": {INPUT: name}}) for field, value in (self.image or {}).items()
        }

    def _placed(self, name: str, value: JsonValue) -> Fields:
        if name in (self.params_in, *self.params_elsewhere) and _is_object(value):
            return {name: value}
        holders = (holder for holder, names in self.params_elsewhere.items() if matches(name, names))
        holder = next(holders, self.params_in)
        return {holder: {name: value}} if holder else {name: value}

    def plan(self, model: str, prompt: str, *params: Fields) -> Plan:
        """Each of `params` is laid over what came before."""
        values: Fields = {"{model}": model, "{prompt}": prompt}
        body = {name: _filled(value, values) for name, value in self.body.items()}
        for layer in params:
            for name, value in layer.items():
                body = _merged(body, self._placed(name, value))
        route = self.route
        for name in self.route_params:
            route = route.replace(f"{{{name}}}", quote(str(body.pop(name)), safe=""))
        return Plan(route=route.replace("{model}", model), body=body)
