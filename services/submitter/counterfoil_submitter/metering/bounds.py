"""The most tokens that a request can use, and where that is only an estimate. No I/O."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from counterfoil.providers.model_routes import MOST_TOKENS, AssumedTokens, Dialect
from counterfoil_submitter.metering.attachments import attachments_in
from counterfoil_submitter.metering.fields import (
    Json,
    count_in,
    generation_configs,
    objects_in,
    spelled_either_way,
    text_in,
)
from counterfoil_submitter.metering.model_limits import ModelLimits

# What providers put around a prompt: a chat template, and instructions for tools, longer for their own.
_TEMPLATE_TOKENS = 128
_TOOL_USE_TOKENS = 1_000
_PROVIDERS_TOOL_TOKENS = 2_000
# For documents, sound and video, whose tokens grow with their length.
_ATTACHMENT_BYTES_A_TOKEN = 100
# What a token budget is told of input that the request does not show. Money is held for the worst.
LIKELY_MEDIA_TOKENS = 5_000
LIKELY_CONTEXT_TOKENS = 50_000

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_KEPT_CONTEXT = ("previous_response_id", "conversation", "thread", "cachedContent", "cached_content")

# The tokens of a response or an item that the provider keeps, by its id, if they are known.
KeptTokens = Callable[[str], int | None]


@dataclass(frozen=True)
class Bound:
    input_tokens: int
    output_tokens: int
    # Why the call may use more tokens. With none, it cannot.
    guesses: tuple[str, ...] = ()
    may_have_audio: bool = False
    # How much more input than that it could have at the worst.
    unseen_tokens: int = 0
    # How many times the provider may run a model for it.
    passes: int = 1
    # Set if it has no limit of its own: the model's longest answer, and the output of all such answers.
    longest_answer: int = 0
    unlimited_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def most_input_tokens(self) -> int:
        return self.input_tokens + self.unseen_tokens


def _greatest(parents: list[Json], names: tuple[str, ...]) -> int:
    """0 if none is set. Some servers read 0 and -1 as no limit."""
    counts = [0]
    for name in names:
        for value in spelled_either_way(parents, name):
            if (count := 0 if value == -1 else count_in(value)) is None:
                raise ValueError(f"`{name}` must be a whole number, {MOST_TOKENS:,} at most")
            counts.append(count)
    return max(counts)


def _limit_and_answers(dialect: Dialect, body: Json) -> tuple[int, int]:
    if dialect == "embeddings":
        return 0, 0
    if dialect == "gemini":
        configs = generation_configs(body)
        return _greatest(configs, ("max_output_tokens",)), _greatest(configs, ("candidate_count",)) or 1
    # A limit under a name that this API does not read bounds nothing.
    names = {"chat": _LIMITS[:2], "responses": _LIMITS[2:]}.get(dialect, _LIMITS[:1])
    return _greatest([{name: body.get(name) for name in names}], names), _greatest(
        [body], ("n", "best_of")
    ) or 1


def _tool_instructions(body: Json) -> int:
    tools = objects_in(body.get("tools")) + objects_in(body.get("functions"))
    described = ("function", "parameters", "input_schema", "functionDeclarations", "function_declarations")
    providers_own = sum(not any(name in tool for name in described) for tool in tools)
    return _TOOL_USE_TOKENS * bool(tools) + _PROVIDERS_TOOL_TOKENS * providers_own


def _kept_input(body: Json, kept: KeptTokens) -> Iterator[tuple[str, int | None]]:
    """What the request names and the provider adds, with its tokens where they are known."""
    for name in _KEPT_CONTEXT:
        if body.get(name):
            yield name, kept(text_in(body[name])) if name == "previous_response_id" else None
    for item in objects_in(body.get("input")):
        is_bare = item.get("id") and item.keys() <= {"id", "type"}
        is_kept_reasoning = (
            item.get("type") == "reasoning" and item.get("id") and not item.get("encrypted_content")
        )
        if item.get("type") == "item_reference" or is_bare or is_kept_reasoning:
            yield text_in(item.get("type")) or "item_reference", kept(text_in(item.get("id")))


def _passes(body: Json) -> int:
    compacts = bool(body.get("compaction")) or "compact" in str(body.get("context_management"))
    fallbacks = len(objects_in(body.get("fallbacks"))) or int(bool(body.get("fallbacks")))
    return 1 + compacts + fallbacks


def bound_of(
    dialect: Dialect, body: Json, size: int, assumed: AssumedTokens, model: ModelLimits, kept: KeptTokens
) -> Bound:
    """`size` is the body's, in bytes. No token is shorter than a byte. Raises ValueError."""
    attachments, guesses = attachments_in(body), []
    likely = size - sum(each.size for each in attachments) + _TEMPLATE_TOKENS + _tool_instructions(body)
    most = likely
    for attachment in attachments:
        by_length = 0 if attachment.is_image else attachment.size // _ATTACHMENT_BYTES_A_TOKEN
        estimate = max(assumed.media or LIKELY_MEDIA_TOKENS, by_length)
        ceiling = model.image if attachment.is_image else attachment.most_tokens
        likely += estimate
        most += estimate if assumed.media else model.window if ceiling is None else ceiling
    if attachments:
        guesses.append("the tokens of its attachments were assumed")
    unknown = ""
    for name, tokens in _kept_input(body, kept):
        likely, most = likely + (tokens or 0), most + (tokens or 0)
        if tokens is None:
            unknown = name
    if unknown:
        estimate = assumed.context or LIKELY_CONTEXT_TOKENS
        likely, most = likely + estimate, most + (assumed.context or model.window)
        guesses.append(f"`{unknown}` adds input that the provider keeps, assumed at {estimate:,} tokens")
    if (passes := _passes(body)) > 1:
        guesses.append("compaction or a fallback may add tokens")
    limit, answers = _limit_and_answers(dialect, body)
    longest = 0 if limit or not answers else assumed.output or model.output or model.window
    # The parts of a prediction that the model turns down are billed as output.
    predicted = size if body.get("prediction") else 0
    return Bound(
        input_tokens=likely,
        output_tokens=(limit or longest) * answers + predicted,
        guesses=tuple(guesses),
        may_have_audio=any(not each.is_image for each in attachments),
        unseen_tokens=max(0, min(most, model.window) - likely),
        passes=passes,
        longest_answer=longest,
        unlimited_tokens=longest * answers,
    )
