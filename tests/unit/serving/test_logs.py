import json
import subprocess
import sys

from tests.support.collector import Collector

PROGRAM = """
import logging
from counterfoil import telemetry
from counterfoil.serving.logs import configure_logging

configure_logging("ledger")
with telemetry.exporting("ledger", metrics=False), telemetry.span("work"):
    logging.getLogger("counterfoil_ledger").info('two "quoted"\\nlines')
    logging.getLogger("httpx").info("GET https://provider.example/?key=secret")
"""


def test_a_json_entry_is_one_line_and_names_its_trace():
    with Collector() as collector:
        env = collector.env | {"COUNTERFOIL_LOG_FORMAT": "json", "GRPC_VERBOSITY": "NONE"}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True, check=True
        )
    (entry,), (span,) = map(json.loads, done.stderr.splitlines()), collector.spans
    assert entry["message"] == 'two "quoted"\nlines'
    assert (entry["trace_id"], entry["span_id"]) == (span.trace_id.hex(), span.id.hex())
