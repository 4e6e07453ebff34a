"""A service's log: lines of text, or with COUNTERFOIL_LOG_FORMAT=json one object a line."""

import json
import logging
import os
from datetime import UTC, datetime

from counterfoil import telemetry


class _AsJson(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "service": f"counterfoil-{self._service}",
            "logger": record.name,
            "message": record.getMessage(),
        }
        if parent := telemetry.traceparent():
            _, entry["trace_id"], entry["span_id"], _ = parent.split("-")
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(service: str) -> None:
    handler = logging.StreamHandler()
    as_text = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_AsJson(service) if os.environ.get("COUNTERFOIL_LOG_FORMAT") == "json" else as_text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    # Only our own notes: the HTTP libraries' would quote URLs, which can hold keys and signatures.
    for package in ("counterfoil", f"counterfoil_{service}"):
        logging.getLogger(package).setLevel(logging.INFO)
