"""A plan: the request that an agent means to send, in the provider's own words."""

import json
from typing import Annotated

from pydantic import Field, JsonValue, ValidationError

from counterfoil.documents.document import MAX_FILE_BYTES, Document
from counterfoil.documents.text_forms import TextFormat
from counterfoil.errors import InputError

# `{"$input": name}` stands where an input goes.
INPUT = "$input"


class Plan(Document):
    route: Annotated[str, Field(max_length=1000), TextFormat(r"^[^\s?#]+$", "a path with no spaces, ? or #")]
    """Such as `images/edits` for OpenAI, or the model's path for fal."""
    body: dict[str, JsonValue]


def parse_plan(data: bytes, name: str = "the plan") -> Plan:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name}:1: a plan may have at most {MAX_FILE_BYTES >> 20} MiB.")
    try:
        return Plan.model_validate(json.loads(data))
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{error.lineno}: broken JSON: {error.msg}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        field = f"{problem['loc'][0]}: " if problem["loc"] else ""
        raise InputError(
            f'{name}:1: {field}{problem["msg"]}. A plan is {{"route": "...", "body": {{...}}}}.'
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}:1: this cannot be read as JSON: {error}.") from None
