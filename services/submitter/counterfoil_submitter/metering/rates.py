"""What tokens cost. No I/O."""

from dataclasses import astuple, dataclass
from decimal import Decimal

from counterfoil.money import to_micros
from counterfoil.providers.model_prices import ModelPrice
from counterfoil_submitter.metering.bounds import Bound
from counterfoil_submitter.metering.usage import Usage

_MILLION = 1_000_000


@dataclass(frozen=True)
class Rates:
    """For a million tokens, in the project's currency."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    hour_cache_write: Decimal
    audio_input: Decimal

    @classmethod
    def configured(cls, price: ModelPrice) -> "Rates":
        def converted(amount: Decimal | None) -> Decimal:
            return (price.per_million_input_tokens if amount is None else amount) * (price.rate or 1)

        plain, write = converted(None), converted(price.per_million_cache_write_tokens)
        return cls(
            input=plain,
            output=converted(price.per_million_output_tokens),
            cache_read=converted(price.per_million_cache_read_tokens),
            cache_write=write,
            hour_cache_write=write,
            audio_input=plain,
        )

    def times(self, factor: Decimal) -> "Rates":
        return Rates(*(rate * factor for rate in astuple(self)))

    def greatest_cost(self, bound: Bound) -> int:
        """In micros, with all input at the dearest rate that it could have."""
        audio = self.audio_input if bound.may_have_audio else self.input
        dearest = max(self.input, self.cache_read, self.cache_write, self.hour_cache_write, audio)
        one_pass = dearest * bound.most_input_tokens + self.output * bound.output_tokens
        return to_micros(one_pass * bound.passes / _MILLION)

    def cost(self, usage: Usage) -> int | None:
        """In micros. None unless the usage is whole and its parts fit into it."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        uncached = usage.input_tokens - read - written
        if uncached < 0:
            return None
        for_an_hour = min(usage.hour_cache_write_tokens or 0, written)
        audio = min(usage.audio_input_tokens or 0, uncached)
        parts = (
            self.input * (uncached - audio),
            self.audio_input * audio,
            self.cache_read * read,
            self.cache_write * (written - for_an_hour),
            self.hour_cache_write * for_an_hour,
            self.output * usage.output_tokens,
        )
        return to_micros(sum(parts, Decimal()) / _MILLION)
