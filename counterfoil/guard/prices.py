"""The prices that `guard --price` gives."""

from collections.abc import Sequence
from decimal import Decimal
from typing import get_args

from counterfoil.documents.document import Kind
from counterfoil.errors import InputError
from counterfoil.money import MICROS_PER_UNIT, parse_amount
from counterfoil.providers.pricing import Price
from counterfoil.providers.setup import Setup

_KINDS: tuple[Kind, ...] = get_args(Kind)
_FORMS = (
    "Write it as 0.04 (an image), video=0.35, video=0.07/s, or MODEL=0.025 with /s, /megapixel or /output."
)


def _price(model: str, kind: Kind, amount: Decimal, unit: str) -> Price | None:
    """None if that kind has no such unit."""
    if unit == "s":
        return Price(model=model, kind=kind, per_second=amount) if kind == "video" else None
    if unit == "megapixel":
        return Price(model=model, kind=kind, each=amount, unit="megapixel") if kind == "image" else None
    if unit in ("", "output"):
        return Price(model=model, kind=kind, each=amount, unit="output" if unit else None)
    return None


def parse_price(text: str) -> list[Price]:
    """A model's price is for whichever kind it makes."""
    subject, _, rate = (part.strip() for part in text.rpartition("="))
    number, _, unit = rate.partition("/")
    try:
        amount = Decimal(parse_amount(number)) / MICROS_PER_UNIT
    except InputError as error:
        raise InputError(f"--price: {error}\n{_FORMS}") from None
    subject = subject or ("video" if unit == "s" else "image")
    named = [kind for kind in _KINDS if kind == subject.lower()]
    prices = [_price("*" if named else subject, kind, amount, unit) for kind in named or _KINDS]
    if not any(prices):
        raise InputError(f"--price: {subject} cannot be priced by {unit!r}.\n{_FORMS}")
    return [price for price in prices if price]


def with_prices(setup: Setup, given: Sequence[Price]) -> Setup:
    """A price that names a model comes before the configured ones, and a price for a kind after them."""
    first = [price for price in given if price.model != "*"]
    last = [price for price in given if price.model == "*"]
    providers = {
        name: provider.model_copy(update={"prices": [*first, *provider.prices, *last]})
        for name, provider in setup.providers.items()
    }
    return setup.model_copy(update={"providers": providers})
