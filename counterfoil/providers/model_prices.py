"""What a language model's tokens cost."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from counterfoil.documents.document import Currency, Document
from counterfoil.money import MAX_UNITS
from counterfoil.providers.pricing import Amount, Price


class ModelPrice(Document):
    model: str
    """The models that it is for. `*` matches any characters."""
    kind: Literal["model"]
    per_million_input_tokens: Amount
    per_million_output_tokens: Amount
    """Reasoning is output."""
    per_million_cache_read_tokens: Amount | None = None
    """By default, as other input."""
    per_million_cache_write_tokens: Amount | None = None
    """By default, as other input."""
    tiers: dict[str, Amount] = Field(default_factory=dict)
    """How many times these prices a service tier, a speed or a region costs, such as `priority: 2`."""
    currency: Currency | None = None
    """That of these amounts, if it is not the project's."""
    rate: Decimal | None = Field(None, gt=0, le=MAX_UNITS)
    """What one unit of `currency` is in the project's currency."""

    @model_validator(mode="after")
    def _rate_has_a_currency(self) -> Self:
        if self.rate and not self.currency:
            raise ValueError("`rate` needs the `currency` that it converts")
        return self


def _by_kind(given: object) -> object:
    # Left to a union, a mistake would be reported once for each kind of price.
    if isinstance(given, ModelPrice) or (isinstance(given, dict) and given.get("kind") == "model"):
        return ModelPrice.model_validate(given)
    return Price.model_validate(given)


AnyPrice = Annotated[Price | ModelPrice, BeforeValidator(_by_kind)]
