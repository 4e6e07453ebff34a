"""Typed access to JSON that may have any shape."""

from collections.abc import Mapping

from counterfoil.providers.routes import MAX_TOKENS

Json = Mapping[str, object]


def object_in(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Json]:
    """A lone object counts as a list of one, as it does for Gemini."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def text_in(value: object) -> str:
    return value if isinstance(value, str) else ""


def count_in(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if 0 <= value <= MAX_TOKENS and value == int(value) else None


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def in_snake_or_camel_case(parents: list[Json], name: str) -> list[object]:
    """Gemini reads `max_output_tokens` and `maxOutputTokens` alike."""
    names = dict.fromkeys((name, camel_case(name)))
    return [parent[each] for parent in parents for each in names if parent.get(each) is not None]


def generation_configs(body: Json) -> list[Json]:
    return objects_in(in_snake_or_camel_case([body], "generation_config"))
