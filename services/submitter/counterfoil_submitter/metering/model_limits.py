"""The most that a model can read and write, as its maker documents it. No I/O."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

# Presumed of a model whose window is not known.
WIDEST_WINDOW = 1_048_576

# The first that matches stands.
_OUTPUT_TOKENS = (
    (("gpt-5*-chat*", "gpt-4o*", "chatgpt-4o*"), 16_384),
    (("gpt-4.1*",), 32_768),
    (("gpt-3.5*", "gpt-4-turbo*"), 4_096),
    (("gpt-5-pro*",), 272_000),
    (("gpt-5*", "gpt-6-*", "gpt-6.[1-3]-*"), 128_000),
    (("o[134]", "o[134]-*"), 100_000),
    (("gemini-2.5-*", "gemini-3*"), 65_536),
    (("claude-*-4[-.]5*",), 64_000),
    (("claude-*-4[-.][6-8]*", "claude-*-5", "claude-*-5[-.]*"), 128_000),
)
_IMAGE_TOKENS = (
    (("gpt-4o-mini*",), 50_000),
    # These can take an image at its own size.
    (("gpt-5.[4-9]*", "gpt-[6-9]*"), 36_000),
    (("gpt-*", "chatgpt-*", "o[134]", "o[134]-*", "claude-*", "gemini-*"), 5_000),
)
_OTHER_IMAGE_TOKENS = 20_000


@dataclass(frozen=True)
class ModelLimits:
    window: int
    # None where only the window bounds an answer.
    output: int | None
    image: int


def _look_up(table: tuple[tuple[tuple[str, ...], int], ...], model: str) -> int | None:
    # A router puts the maker's name first.
    name = model.lower().rpartition("/")[2].removeprefix("ft:")
    for patterns, tokens in table:
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return tokens
    return None


def limits_of(windows: dict[str, int | None]) -> ModelLimits:
    """The greatest of the models that may answer, each given with its context window if that is known."""
    outputs = [_look_up(_OUTPUT_TOKENS, model) for model in windows]
    return ModelLimits(
        window=max(window or WIDEST_WINDOW for window in windows.values()),
        output=None if None in outputs else max(tokens or 0 for tokens in outputs),
        image=max(_look_up(_IMAGE_TOKENS, model) or _OTHER_IMAGE_TOKENS for model in windows),
    )
