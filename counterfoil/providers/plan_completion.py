"""Puts what a run has frozen into a plan's body, where the provider's profile says that it goes."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from pydantic import JsonValue

from counterfoil.providers.params import format_number, number_in, same_value, without_unit
from counterfoil.providers.routes import PurchaseRoute
from counterfoil.providers.selectors import ValueSource, read_all, select

_SHOWN_CHARACTERS = 200


def format_for_diff(value: object) -> str:
    """A value on one line of a diff."""
    text = json.dumps(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _typed(text: str, like: object, source: ValueSource) -> JsonValue:
    """A number or a truth value goes as one, unless the plan itself had text there."""
    number = number_in(text)
    if number is not None and not text.endswith("s"):
        number *= source.divided_by or Decimal(1)
        if isinstance(like, str):
            has_unit = like.endswith("s") and number_in(like) is not None
            return format_number(number) + ("s" if has_unit else "")
        return int(number) if number == int(number) else float(number)
    return {"true": True, "false": False}.get(text, text) if not isinstance(like, str) else text


@dataclass
class PlanCompletion:
    """It changes `body` in place, and keeps a line for each change."""

    body: dict[str, JsonValue]
    # The fields that hold prose. Nothing is ever written there.
    text_fields: Collection[str]
    # Whether a value that the plan gave is replaced by the frozen one.
    overrule: bool = False
    filled_in: list[str] = field(default_factory=list)
    assistance: list[str] = field(default_factory=list)

    def fix_model(self, route: PurchaseRoute, model: str) -> None:
        """Where the body names it. A model that is part of the route is no field."""
        self._fix(route.model, model, route.default_model, as_text=True)

    def fix_params(self, route: PurchaseRoute, params: Mapping[str, str]) -> None:
        """One that the route has no field for is left out."""
        defaults = {"count": "1", **route.defaults}
        for name, wanted in sorted(params.items()):
            self._fix(route.params.get(name, []), wanted, defaults.get(name), as_text=False)

    def _is_field(self, source: ValueSource) -> bool:
        root, *steps = source.at.split(".")
        is_plain = source.pattern is None and source.value is None and not {"*", "**"} & set(steps)
        return root == "body" and bool(steps) and is_plain and set(steps).isdisjoint(self.text_fields)

    def _fix(
        self, sources: Sequence[ValueSource], wanted: str, default: str | None, *, as_text: bool
    ) -> None:
        message = {"body": self.body}
        fields = list(filter(self._is_field, sources))
        given = [(source, value) for source in fields for value in select(source.at, message)]
        for source, value in given:
            if self.overrule and not any(
                same_value(wanted, without_unit(text)) for text in source.read(message, "")
            ):
                new = wanted if as_text else _typed(wanted, value, source)
                self._write(source, new)
                self.assistance.append(f"{source.at}: {format_for_diff(value)} -> {format_for_diff(new)}")
        # What the provider assumes anyway is not written out, since a model may not know the field.
        if (
            given
            or read_all(sources, message)
            or not fields
            or (default and same_value(wanted, without_unit(default)))
        ):
            return
        new = wanted if as_text else _typed(wanted, None, fields[0])
        if self._write(fields[0], new):
            self.filled_in.append(f"{fields[0].at}: (none) -> {format_for_diff(new)}")

    def _write(self, source: ValueSource, value: JsonValue) -> bool:
        """False if something else than an object is in the way."""
        *outer, last = source.at.split(".")[1:]
        holder = self.body
        for step in outer:
            if holder.get(step) is None:
                holder[step] = {}
            inner = holder[step]
            if not isinstance(inner, dict):
                return False
            holder = inner
        holder[last] = value
        return True
