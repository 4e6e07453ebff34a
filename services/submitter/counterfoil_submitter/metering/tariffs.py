"""Which price a model call has: the configured one, or else the default. It may block."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal

from counterfoil.money import to_micros
from counterfoil.providers.model_prices import ModelPrice
from counterfoil.providers.patterns import matches
from counterfoil.providers.pricing import NoPrice
from counterfoil.providers.setup import Setup
from counterfoil_submitter.metering.bounds import Bound
from counterfoil_submitter.metering.default_prices import Listing, default_rates, has_default_price
from counterfoil_submitter.metering.rates import Rates
from counterfoil_submitter.metering.usage import Reading

_USD = "USD"
# The options that can change a price, each with the values that make it no dearer.
STANDARD_OPTIONS = {
    "service_tier": ("auto", "default", "standard", "standard_only", "unspecified", "flex"),
    "speed": ("standard",),
    "inference_geo": ("global", "not_available"),
}
# What the makers publish and genai-prices may lack: models, option, value, and times the standard price.
_SURCHARGES = (
    ("gemini-*", "service_tier", "priority", Decimal("1.8")),
    ("claude-*", "inference_geo", "us", Decimal("1.1")),
)


def _surcharge(model: str, option: str, value: str) -> Decimal | None:
    for models, *wanted, factor in _SURCHARGES:
        if wanted == [option, value] and matches(model.lower(), [models]):
            return factor
    return None


@dataclass(frozen=True)
class Tariff:
    setup: Setup
    provider: str
    # The one that was asked for, and then those that the provider may fall back on.
    models: tuple[str, ...]
    listing: Listing
    reports_cost: bool = False
    # Options that the request leaves open, and that the account's own settings may turn on.
    possible_options: Mapping[str, str] = field(default_factory=dict)

    def _configured(self, model: str) -> ModelPrice | None:
        prices = self.setup.providers[self.provider].model_prices
        return next((price for price in prices if matches(model, [price.model])), None)

    @property
    def _in_usd(self) -> bool:
        return self.setup.currency.upper() == _USD

    def _factor(self, model: str, option: str, value: str) -> Decimal | None:
        """How many times the standard rates that option costs. None if it has no price."""
        if price := self._configured(model):
            if value in price.tiers:
                return price.tiers[value]
            if not (price.per_million_input_tokens or price.per_million_output_tokens):
                return Decimal(1)
        elif has_default_price(self.listing, model, option, value):
            # The default rates are looked up with it.
            return Decimal(1)
        return Decimal(1) if value in STANDARD_OPTIONS[option] else _surcharge(model, option, value)

    def _rates(self, model: str, input_tokens: int) -> Rates:
        """Raises NoPrice."""
        if price := self._configured(model):
            rates: Rates | None = Rates.configured(price)
        else:
            rates = default_rates(self.listing, model, input_tokens) if self._in_usd else None
        if rates is None:
            raise self._no_price(model)
        for option, value in self.listing.options.items():
            if (factor := self._factor(model, option, value)) is None:
                raise NoPrice(
                    f"{self.provider} has no price for the model {model!r} with {option} {value[:40]!r}. Ask "
                    f"without it, or give the model a price under providers.{self.provider}.prices in "
                    f"counterfoil.yaml that says how many times dearer it is: tiers: {{{value[:40]}: 2}}"
                )
            rates = rates.times(factor)
        return rates

    def _with(self, options: Mapping[str, str]) -> "Tariff":
        return replace(self, listing=replace(self.listing, options={**self.listing.options, **options}))

    def _no_price(self, model: str) -> NoPrice:
        why = "" if self._in_usd else f" The default prices are in USD, not {self.setup.currency}."
        return NoPrice(
            f"{self.provider} has no price for the model {model!r}.{why} Add one under "
            f"providers.{self.provider}.prices in counterfoil.yaml, with 0 for a model that is free: "
            f"{{model: {model!r}, kind: model, per_million_input_tokens: 1, per_million_output_tokens: 4}}"
        )

    def hold(self, bound: Bound) -> int:
        """In micros. Raises NoPrice."""
        costs = []
        for model in self.models:
            possible = {
                option: value
                for option, value in self.possible_options.items()
                if self._factor(model, option, value) is not None
            }
            for tariff in (self, self._with(possible)) if possible else (self,):
                costs.append(tariff._rates(model, bound.most_input_tokens).greatest_cost(bound))
        return max(costs)

    def _reported(self, usd: Decimal) -> int | None:
        if self._in_usd:
            return to_micros(usd)
        price = self._configured(self.models[0])
        in_usd = price and (price.currency or "").upper() == _USD
        return to_micros(usd * price.rate) if price and price.rate and in_usd else None

    def _cost(self, model: str, reading: Reading) -> int | None:
        usage = reading.usage
        try:
            return self._rates(model, usage.input_tokens or 0).cost(usage)
        except NoPrice:
            return None

    def charge(self, reading: Reading) -> int | None:
        """In micros. None is unknown."""
        reported = self._reported(reading.cost) if self.reports_cost and reading.cost is not None else None
        if reported is not None:
            return reported
        served = self._with(reading.options)
        # A price configured for the name that was asked for holds, whichever version answers to it.
        named = len(self.models) == 1 and self._configured(self.models[0])
        if reading.model and not named and (cost := served._cost(reading.model, reading)) is not None:
            return cost
        costs = [served._cost(model, reading) for model in self.models]
        return None if None in costs else max(cost or 0 for cost in costs)
