"""The prices that ship with genai-prices, in USD. Nothing is fetched. The first look-up blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from counterfoil_submitter.metering.rates import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# A model with one of these sells more than Rates can express.
_OTHER_CHARGES = (
    "requests_kcount",
    "input_image_mtok",
    "input_video_mtok",
    "output_image_mtok",
    "output_video_mtok",
    "output_reasoning_mtok",
)


@dataclass(frozen=True)
class Listing:
    """Where and when a call is made, and the options that change its price."""

    # The first that belongs to a known provider stands.
    urls: Sequence[str]
    at: datetime
    options: Mapping[str, str]


def _entry(urls: Sequence[str], model: str) -> "ModelInfo | None":
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    for url in urls:
        try:
            # A snapshot remembers every look-up, and these come from agents, so none is kept.
            provider = DataSnapshot(providers, from_auto_update=False).find_provider(None, None, url)
        except LookupError:
            continue
        return provider.find_model(model.lower(), all_providers=providers)
    return None


def context_window(listing: Listing, model: str) -> int | None:
    entry = _entry(listing.urls, model)
    return entry.context_window if entry else None


def has_default_price(listing: Listing, model: str, option: str, value: str) -> bool:
    """For that option. Without one, genai-prices would give the standard price."""
    entry = _entry(listing.urls, model)
    return any(
        variant.when == {option: value} and (not variant.constraint or variant.constraint.active(listing.at))
        for variant in (entry and entry.price_variants) or ()
    )


def default_rates(listing: Listing, model: str, input_tokens: int) -> Rates | None:
    """Some models cost more a token once the input is long."""
    entry = _entry(listing.urls, model)
    if entry is None:
        return None
    prices = entry.get_prices(listing.at, dict(listing.options))

    def rate(name: str, otherwise: Decimal) -> Decimal:
        price = getattr(prices, name)
        if price is None or isinstance(price, Decimal):
            return otherwise if price is None else price
        return Decimal([price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)][-1])

    # An entry with no price may be free or may be unknown. Only the name can tell.
    unpriced = prices.input_mtok is None and not model.endswith(":free")
    if unpriced or any(getattr(prices, name, None) is not None for name in _OTHER_CHARGES):
        return None
    plain = rate("input_mtok", Decimal())
    write = rate("cache_write_mtok", plain)
    return Rates(
        input=plain,
        output=rate("output_mtok", Decimal()),
        cache_read=rate("cache_read_mtok", plain),
        cache_write=write,
        hour_cache_write=rate("cache_write_1h_mtok", write),
        audio_input=rate("input_audio_mtok", plain),
    )
