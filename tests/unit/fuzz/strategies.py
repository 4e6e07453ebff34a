"""Under `make test` each property gets the same few examples. `make fuzz` gives it many, and new ones."""

import os
import re
from itertools import pairwise

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "0"))

fuzzed = settings(
    max_examples=EXAMPLES or 60,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

_SPLINTERS = [
    *(each.encode() for each in "{}[]:,\"'\\\n\r\t -&*!|>#%@`?~\0é你"),
    *(
        rb'"\ud800"',
        rb'"\UFFFFFFFF"',
        rb'"\0"',
        b"null",
        b"1e999",
        b".nan",
        b"-1",
        b"9" * 5000,
        b"../",
        b"\xff",
    ),
    *(b"<<: ", b"!!binary ", b"!!set ", b"&a ", b"*a", b"{{x}}", b"[]", b"{}", b"''", b"--- ", b"0000-00-00"),
]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=12,
)
json_objects = st.dictionaries(st.text(max_size=3), json_values, max_size=4)


@st.composite
def damaged(draw, data):
    """With a few stretches cut out, or replaced by what parsers trip over. Often a stretch is one word."""
    for _ in range(draw(st.integers(1, 3))):
        words = [each.span() for each in re.finditer(rb"[\w./-]+", data)] or [(0, 0)]
        anywhere = st.integers(0, len(data)).map(lambda start: (start, start))
        start, end = draw(st.sampled_from(words) | anywhere)
        data = data[:start] + draw(st.sampled_from([b"", *_SPLINTERS])) + data[end:]
    return data


@st.composite
def in_pieces(draw, data):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=8)))
    return [piece for start, end in pairwise([0, *cuts, len(data)]) if (piece := data[start:end])]
