"""The routes of a profile that call a language model, and what is assumed of such a call."""

from typing import Literal

from pydantic import Field

from counterfoil.documents.document import Document
from counterfoil.providers.routes import Route

MOST_TOKENS = 1_000_000_000

Dialect = Literal["chat", "responses", "embeddings", "anthropic", "gemini", "batch"]


class ModelRoute(Route):
    dialect: Dialect
    """How requests and usage are spelled. A `batch` reports its usage too late, and is refused."""
    bridge: bool = False
    """It imitates OpenAI beside the provider's own API, so it takes the key as a bearer token."""
    reports_cost: bool = False
    """A number at `usage.cost` is what the call cost, in USD."""
    refused_models: list[str] = Field(default_factory=list)
    """Models that search or make media unasked. `*` matches any characters."""


class AssumedTokens(Document):
    """The most that this provider's models can take, in place of what is known or presumed of them."""

    output: int | None = Field(None, gt=0, le=MOST_TOKENS)
    """For each answer, when the request has no `max_tokens` or the like."""
    context: int | None = Field(None, gt=0, le=MOST_TOKENS)
    """For input that the provider keeps, such as an earlier response or a cache."""
    media: int | None = Field(None, gt=0, le=MOST_TOKENS)
    """For each image or linked file, and at least this for any other attachment."""
