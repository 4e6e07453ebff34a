import pytest

from counterfoil.runner.drivers.transcript import last_error_line

FRAMES = 'Traceback (most recent call last):\n  File "agent.py", line 3, in <module>\n    run()\n    ^^^^^\n'


@pytest.mark.parametrize(
    ("stderr", "words"),
    [
        ("", ""),
        ("starting\nout of ink\n\n", "out of ink"),
        (f"{FRAMES}KeyError: 'a'\n\nDuring handling:\n\n{FRAMES}KeyError: 'b'\n", "KeyError: 'b'"),
        (
            f"{FRAMES}lib.BadReply: 1 error\nsize\n  Too big\n    For more, see the docs\n",
            "lib.BadReply: 1 error",
        ),
        (
            "agent.js:1\n\nTypeError: no ink\n    at run (agent.js:1:7)\n\nNode.js v22.1.0\n",
            "TypeError: no ink",
        ),
    ],
)
def test_the_reason_for_a_crash_is_its_error_and_not_what_is_printed_after_it(stderr, words):
    assert last_error_line(stderr.encode()) == words
