"""JSON from an agent or a provider, laid out for a person to read."""

import json

_MOST_LEVELS = 12


def _is_shallow(value: object) -> bool:
    level = [value]
    for _ in range(_MOST_LEVELS):
        nests = (each for each in level if isinstance(each, dict | list))
        level = [inner for each in nests for inner in (each.values() if isinstance(each, dict) else each)]
    return not level


def laid_out(value: object) -> str:
    """What is deeply nested stays on one line: indenting would multiply its size by its depth."""
    return json.dumps(value, indent=2 if _is_shallow(value) else None, ensure_ascii=False)
