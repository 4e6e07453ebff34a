"""Patterns that run on an agent's text. They take linear time, so no clock has a say in a result."""

from functools import lru_cache
from typing import Annotated
from unicodedata import normalize

from pydantic import AfterValidator, Field
from pydantic_core import SchemaError, SchemaValidator, core_schema


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> SchemaValidator:
    # Unlike `re`, this engine never backtracks.
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def unicode_variants(wanted: str) -> set[str]:
    """Some programs save an accent after its letter, and agents write the two as one.

    The agent's own text is left as it is, since normalising can take quadratic time.
    """
    return {wanted, normalize("NFC", wanted)}


def is_found(pattern: str, text: str) -> bool:
    return any(_compiled(each).isinstance_python(text) for each in unicode_variants(pattern))


def usable_pattern(text: str) -> str:
    try:
        is_found(text, "")
    except SchemaError as error:
        cause = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise ValueError(f"{text!r} is not a usable pattern: {cause}") from None
    return text


# Searched for anywhere in the text.
Pattern = Annotated[str, Field(min_length=1), AfterValidator(usable_pattern)]
