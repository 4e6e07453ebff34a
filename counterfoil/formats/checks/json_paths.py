"""JSONPath (RFC 9535), without the few forms whose time could grow faster than the file."""

from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, cast

from jsonpath_rfc9535 import JSONPathEnvironment, JSONPathError, JSONPathQuery, JSONPathRecursionError
from jsonpath_rfc9535.filter_expressions import StringLiteral
from jsonpath_rfc9535.function_extensions import ExpressionType, FilterFunction
from jsonpath_rfc9535.lex import tokenize
from jsonpath_rfc9535.tokens import Token, TokenType
from pydantic import JsonValue

from counterfoil.formats.checks.patterns import is_found, usable_pattern

MAX_SELECTED = 100_000


class _LinearSearch(FilterFunction):
    arg_types: ClassVar = [ExpressionType.VALUE, ExpressionType.VALUE]
    return_type = ExpressionType.LOGICAL

    def __init__(self, form: str) -> None:
        self.form = form

    def __call__(self, text: object, pattern: str) -> bool:
        return isinstance(text, str) and is_found(self.form.format(pattern), text)


class _Environment(JSONPathEnvironment):
    def setup_function_extensions(self) -> None:
        super().setup_function_extensions()
        self.function_extensions |= {"search": _LinearSearch("{}"), "match": _LinearSearch(r"\A(?:{})\z")}

    def validate_function_extension_signature(self, token: Token, args: list[Any]) -> list[Any]:
        checked = super().validate_function_extension_signature(token, args)
        if isinstance(function := self.function_extensions[token.value], _LinearSearch):
            if not isinstance(args[1], StringLiteral):
                raise ValueError(f"write the pattern of {token.value}() in quotes")
            usable_pattern(function.form.format(usable_pattern(args[1].value)))
        return checked


@lru_cache(maxsize=1024)
def compile_path(path: str) -> JSONPathQuery:
    """The leading `$.` may be left out. Raises ValueError."""
    if path.startswith("$"):
        whole = path
    elif path.startswith("["):
        whole = f"${path}"
    else:
        whole = f"$.{path}"
    try:
        kinds = [token.type_ for token in tokenize(whole)]
        query = _Environment().compile(whole)
    except (JSONPathError, OverflowError) as error:
        raise ValueError(f"{path!r} is not a JSONPath ({error.args[0]}): write it like a.b[0]") from None
    if kinds.count(TokenType.ROOT) > 1 or kinds.count(TokenType.DOUBLE_DOT) > 1:
        raise ValueError(
            f"{path!r} could take too long on a large file: use `..` once, and no `$` in a filter"
        )
    return query


def select(path: str, document: JsonValue) -> list[JsonValue]:
    """Raises ValueError for a document that is past the limits."""
    try:
        nodes = islice(compile_path(path).finditer(document), MAX_SELECTED + 1)
        found = [cast(JsonValue, node.value) for node in nodes]
    except JSONPathRecursionError:
        raise ValueError(f"it nests more than {_Environment.max_recursion_depth} deep") from None
    if len(found) > MAX_SELECTED:
        raise ValueError(f"it has more than {MAX_SELECTED:,} values at {path}")
    return found
