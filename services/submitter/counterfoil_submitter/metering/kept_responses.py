"""How many tokens the responses that a provider keeps can add to a later request. No I/O."""

from counterfoil_submitter.metering.usage import Reading

_REMEMBERED = 100_000


class KeptResponses:
    def __init__(self) -> None:
        self._tokens: dict[tuple[str, str], int] = {}

    def note(self, provider: str, reading: Reading) -> None:
        usage = reading.usage
        if not reading.response_id or usage.input_tokens is None or usage.output_tokens is None:
            return
        sizes = dict.fromkeys(reading.item_ids, usage.output_tokens)
        sizes[reading.response_id] = usage.input_tokens + usage.output_tokens
        for name, tokens in sizes.items():
            self._tokens[provider, name] = max(tokens, self._tokens.get((provider, name), 0))
        while len(self._tokens) > _REMEMBERED:
            del self._tokens[next(iter(self._tokens))]

    def tokens_of(self, provider: str, name: str) -> int | None:
        """Of a response or one of its items."""
        return self._tokens.get((provider, name))
