"""The text of a plan or an analysis, and whether a phrase is in it. No I/O."""

import json
import re
import unicodedata
from collections.abc import Iterator

# From here on, scripts are written without spaces between words.
_UNSPACED_FROM = "\u2e80"


def _plain(text: str) -> str:
    """Letter case, width, invisible characters and line breaks hide nothing."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join("".join(each for each in folded if unicodedata.category(each) != "Cf").split())


def _is_wording(plan_field: str) -> bool:
    """A negative prompt asks for the opposite of its words, and `$input` names a file."""
    return not plan_field.lower().startswith(("negative", "$")) and plan_field != "model"


def _strings(value: object, *, is_plan: bool) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case str(text):
                yield text
            case list(children):
                waiting += children
            case dict(fields):
                waiting += [child for name, child in fields.items() if not is_plan or _is_wording(name)]


def text_of(data: bytes, *, is_plan: bool) -> str:
    """Of JSON, the values that are text: of a plan, those of its body."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        return _plain(data.decode(errors="replace"))
    if is_plan and isinstance(content, dict):
        content = content.get("body")
    return "\n".join(map(_plain, _strings(content, is_plan=is_plan)))


def has_phrase(text: str, phrase: str) -> bool:
    """As whole words: "face" is not in "surface"."""
    wanted = _plain(phrase)
    letter = rf"[^\W_{_UNSPACED_FROM}-\U0010ffff]"
    before = f"(?<!{letter})" if re.match(letter, wanted) else ""
    after = f"(?!{letter})" if re.match(letter, wanted[-1:]) else ""
    return re.search(before + re.escape(wanted) + after, text) is not None
