"""Usage is read from each dialect's replies, however their bytes are cut."""

import json
import tracemalloc
from decimal import Decimal

import pytest

from counterfoil_submitter.model_calls.framing import UsageTap
from counterfoil_submitter.model_calls.usage import ReportedUsage, usage_reader_for
from counterfoil_submitter.requests import event_streams

EVENTS, JSON = "text/event-stream; charset=utf-8", "application/json"
TEXT = {"model": "m-1", "choices": [{"delta": {"content": 'a "usage": {}, \\'}}]}
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": None}
COUNTS = {
    "prompt_tokens": 100,
    "completion_tokens": 30,
    "total_tokens": 130,
    "prompt_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 5},
    "completion_tokens_details": {"reasoning_tokens": 20},
}
USAGE = {"choices": [], "usage": COUNTS}
COUNTED = ReportedUsage(100, 30, cache_read_tokens=40, cache_write_tokens=5, reasoning_tokens=20)


def events(*documents, newline="\n"):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in documents)
    return "".join(f"data: {line}{newline}{newline}" for line in lines).encode()


def read(dialect, content_type, data, *, step=1 << 16, hides_usage=False):
    reader = usage_reader_for(dialect)
    tap = UsageTap(reader, content_type, hides_usage=hides_usage)
    passed = [b"".join(tap.feed(data[at : at + step])) for at in range(0, len(data), step)]
    return reader, b"".join(passed) + tap.finish()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_passes_unchanged_and_is_read_wherever_it_is_cut(newline):
    data = f": waiting{newline}{newline}".encode() + events(TEXT, STOP, USAGE, "[DONE]", newline=newline)
    for step in range(1, 60):
        reader, passed = read("chat", EVENTS, data, step=step)
        assert (reader.usage, reader.model, passed) == (COUNTED, "m-1", data)


def test_a_plain_reply_passes_unchanged_and_is_read_wherever_it_is_cut():
    data = json.dumps({"decoy": {"usage": {"prompt_tokens": 1}}, **TEXT, "usage": COUNTS}, indent=1).encode()
    for step in range(1, 60):
        reader, passed = read("chat", JSON, data, step=step)
        assert (reader.usage, reader.model, passed) == (COUNTED, "m-1", data)


def test_an_event_may_have_several_lines_of_data():
    data = (
        b"event: x\n"
        + "".join(f"data:{line}\n" for line in json.dumps(USAGE, indent=1).splitlines()).encode()
    )
    assert read("chat", EVENTS, data + b"\ndata: [DONE]")[0].usage == COUNTED


def test_only_a_chunk_that_holds_nothing_but_usage_is_hidden():
    first, mixed = {"choices": [], "prompt_filter_results": []}, STOP | {"usage": COUNTS}
    reader, passed = read("chat", EVENTS, events(first, mixed, USAGE, "[DONE]"), hides_usage=True)
    assert (reader.usage, passed) == (COUNTED, events(first, mixed, "[DONE]"))


def test_each_event_is_passed_on_at_once_and_only_the_last_waits():
    tap = UsageTap(usage_reader_for("chat"), EVENTS, hides_usage=True)
    assert tap.feed(events(TEXT)) == (events(TEXT), b"")
    assert tap.feed(events(STOP, USAGE, "[DONE]")) == (events(STOP), events("[DONE]"))


@pytest.mark.parametrize(
    "usage",
    [
        None,
        {},
        "many",
        {"prompt_tokens": 0, "completion_tokens": 0},
        {"prompt_tokens": -5, "completion_tokens": 3},
        {"prompt_tokens": True, "completion_tokens": 3},
        {"prompt_tokens": 1e300, "completion_tokens": float("nan")},
        {"prompt_tokens": 5},
    ],
)
def test_usage_that_is_missing_or_senseless_is_unknown(usage):
    reader, _ = read("chat", JSON, json.dumps({"usage": usage}).encode())
    assert reader.usage.output_tokens is None


def test_reasoning_that_only_the_total_shows_is_output():
    counts = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert read("chat", JSON, json.dumps({"usage": counts}).encode())[0].usage == ReportedUsage(10, 105)


def test_a_routers_cost_includes_what_the_users_own_key_paid():
    counts = COUNTS | {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
    assert read("chat", JSON, json.dumps({"usage": counts}).encode())[0].cost == Decimal("0.21")


@pytest.mark.parametrize("ending", ["completed", "incomplete", "failed"])
def test_responses_report_usage_however_they_end(ending):
    begun = {"type": "response.created", "response": {"model": "m-1", "usage": None}}
    ended = {"type": f"response.{ending}", "response": {"usage": {"input_tokens": 9, "output_tokens": 4}}}
    reader, _ = read("responses", EVENTS, events(begun, ended))
    assert (reader.usage, reader.model) == (ReportedUsage(9, 4), "m-1")


ANTHROPIC_START = {
    "type": "message_start",
    "message": {
        "usage": {
            "input_tokens": 10,
            "cache_read_input_tokens": 200,
            "cache_creation_input_tokens": 30,
            "cache_creation": {"ephemeral_1h_input_tokens": 20},
            "output_tokens": 1,
        }
    },
}


def test_anthropic_adds_cache_to_input_overwrites_running_counts_and_adds_compaction_alone():
    passes = [
        {"type": "compaction", "input_tokens": 1000, "output_tokens": 100},
        {"type": "message", "input_tokens": 12, "output_tokens": 50},
    ]
    usage = {"input_tokens": 12, "cache_read_input_tokens": None, "output_tokens": 50, "iterations": passes}
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    reader, _ = read("anthropic", EVENTS, events(ANTHROPIC_START, delta, {"type": "message_stop"}))
    assert reader.usage == ReportedUsage(1242, 150, 200, 30, long_cache_write_tokens=20)


def gemini(answered, **candidate):
    counts = {"promptTokenCount": 50, "toolUsePromptTokenCount": 7, "cachedContentTokenCount": 20}
    counts |= {"candidatesTokenCount": answered, "thoughtsTokenCount": 9}
    return {"candidates": [candidate], "usageMetadata": counts}


def test_gemini_adds_tool_prompts_and_thoughts_and_its_last_count_stands():
    chunks = [gemini(1), gemini(4, finishReason="STOP")]
    for content_type, data in ((EVENTS, events(*chunks)), (JSON, json.dumps(chunks).encode())):
        reader, _ = read("gemini", content_type, data, step=7)
        assert reader.usage == ReportedUsage(57, 13, cache_read_tokens=20, reasoning_tokens=9)


@pytest.mark.parametrize(
    ("dialect", "content_type", "data"),
    [
        ("anthropic", EVENTS, events(ANTHROPIC_START, {"type": "error"})),
        ("anthropic", EVENTS, events(ANTHROPIC_START, {"type": "message_stop"})),
        ("gemini", EVENTS, events(gemini(1))),
        ("gemini", JSON, json.dumps([gemini(1), gemini(2)]).encode()[:-20]),
        ("chat", EVENTS, events(TEXT | {"usage": COUNTS})),
    ],
)
def test_the_running_count_of_an_unfinished_stream_is_not_its_output(dialect, content_type, data):
    usage = read(dialect, content_type, data)[0].usage
    assert usage.input_tokens
    assert usage.output_tokens is None


@pytest.mark.parametrize(
    ("content_type", "head", "piece", "tail"),
    [
        (EVENTS, b"", events({"choices": [{"delta": {"content": "x" * 65_000}}]}), events(USAGE, "[DONE]")),
        (EVENTS, b"data: ", b"x" * 65_000, b"\n\n" + events(USAGE, "[DONE]")),
        (JSON, b'{"data": [', b"0.125," * 11_000, b'0], "usage": %b}' % json.dumps(COUNTS).encode()),
    ],
    ids=["many events", "one endless event", "one long member"],
)
def test_a_long_reply_is_read_in_bounded_memory(monkeypatch, content_type, head, piece, tail):
    monkeypatch.setattr(event_streams, "EVENT_BYTES", 1 << 18)
    reader, pieces = usage_reader_for("chat"), [head, *[piece] * 200, tail]
    tap = UsageTap(reader, content_type, hides_usage=False)
    tracemalloc.start()
    passed = sum(len(part) for each in pieces for part in tap.feed(each))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (reader.usage, passed) == (COUNTED, sum(map(len, pieces)))
    assert peak < 2_000_000


def test_a_streamed_response_is_known_by_its_id_and_counts_its_searches_after_its_end():
    calls = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    response = {"id": "resp_1", "output": calls, "usage": {"input_tokens": 5, "output_tokens": 1}}
    reader, _ = read("responses", EVENTS, events({"type": "response.completed", "response": response}))
    assert (reader.response_id, reader.searches) == ("resp_1", 1)
