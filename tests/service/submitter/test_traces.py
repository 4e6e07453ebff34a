"""One trace follows a purchase through the submitter and the ledger."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.provider_requests import buy_video, eventually
from tests.support.purchasing import REAL_KEY, PurchaseServices

TRACE, TURN = "ab" * 16, "cd" * 8
STEPS = {"claim", "send", "receipt", "poll", "download"}


def test_a_purchase_is_one_trace_under_its_session_with_no_key_or_prompt(tmp_path, services, serve):
    collector = serve(lambda _: (200, b""))

    def spans():
        batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.seen]
        scopes = [scope for batch in batches for each in batch.resource_spans for scope in each.scope_spans]
        return {span.name: span for scope in scopes for span in scope.spans if span.trace_id.hex() == TRACE}

    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    with PurchaseServices(tmp_path, practice=services.practice, env=env, ledger_env=env) as own:
        agent = own.attach().agent(traceparent=f"00-{TRACE}-{TURN}-01")
        agent.permit("fal", "video")
        buy_video(agent, prompt="a private prompt")
        (submission,) = agent.settled()
        eventually(lambda: spans().keys() >= {"purchase", "ledger.claim", "ledger.receipt", *STEPS})

    found = spans()
    assert found["purchase"].parent_span_id.hex() == TURN
    assert {found[step].parent_span_id for step in STEPS} == {found["purchase"].span_id}
    assert found["ledger.claim"].parent_span_id == found["claim"].span_id
    assert all(submission.id in str(found[step].attributes) for step in STEPS)
    exported = b"".join(request.body for request in collector.seen)
    assert (REAL_KEY.encode() in exported, b"private prompt" in exported) == (False, False)
