"""The paths of the records in a run's folder, and how one is read."""

import os
import re
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseError

from counterfoil.artifacts.trees import Folder, place_inside
from counterfoil.errors import InputError
from counterfoil.identity import record_from_json
from counterfoil.v1.json_form import Record
from counterfoil.v1.run_pb2 import Manifest, PlannedTrial
from counterfoil.v1.run_terms import OPEN

FORMAT = 1
MANIFEST = "manifest.json"
READINESS = "readiness.json"
EVIDENCE = "evidence.json"
BOUNDARY = "cohort-boundary.json"
TRIALS = "trials"
READINESS_EVIDENCE = "readiness"
JUDGMENTS = "judgments"
REJUDGMENT = "judgments.json"
GATE = "gate.json"
BASELINE = "baseline.json"
CHARGES = "charges.json"
PRUNED = "pruned.json"
# The judgment that the run was sealed with.
FIRST_JUDGMENT = 1
REPORTS = {
    "text": "report.txt",
    "detail": "report_detail.txt",
    "json": "report.json",
    "junit": "junit.xml",
    "markdown": "report.md",
    "html": "report.html",
}
# No protobuf message can be larger.
_MAX_RECORD_BYTES = 2 << 30
_PEEK_BYTES = 256


class BrokenRecord(InputError):
    """A file that does not hold the record that it should."""

    def __init__(self, label: str, cause: str) -> None:
        super().__init__(f"{label}: {cause}")
        self.cause = cause


def bundle_path(manifest: Manifest, trial: PlannedTrial) -> str:
    """A lane has one bundle for all of its staged cases, and one for each open case."""
    own = f"/{trial.case_id}" if manifest.spec.evaluation_profile == OPEN else ""
    return f"{TRIALS}/{trial.agent_id}/{trial.repetition}{own}/bundle.json"


def judgment_path(trial: PlannedTrial) -> str:
    return f"{TRIALS}/{trial.agent_id}/{trial.repetition}/{trial.case_id}/judgment.json"


def judgment_file(number: int, name: str) -> str:
    """Where one judgment's report or gate is."""
    return name if number == FIRST_JUDGMENT else f"{JUDGMENTS}/{number}/{name}"


def judgment_numbers(folder: Folder) -> list[int]:
    """In order, from the first."""
    place = place_inside(folder.root, JUDGMENTS)
    names = [entry.name for entry in place.iterdir()] if place.is_dir() else []
    later = (int(name) for name in names if re.fullmatch(r"[2-9]|[1-9][0-9]{1,8}", name))
    return [FIRST_JUDGMENT, *sorted(later)]


class RunFiles(Folder):
    """Reads each record once. That is most of the time that a large run takes to open."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        # By path.
        self.records: dict[str, Any] = {}

    def read(self, path: str, kind: type[Record]) -> Record:
        """For what never changes once it is written."""
        if path not in self.records:
            self.records[path] = read_record(self, path, kind)
        record: Record = self.records[path]
        return record


def read_record(folder: Folder, path: str, kind: type[Record]) -> Record:
    try:
        with folder.open(path) as file:
            if not file.read(_PEEK_BYTES).lstrip().startswith(b"{"):
                raise ParseError("it is not JSON")
            if file.seek(0, os.SEEK_END) > _MAX_RECORD_BYTES:
                raise ParseError(f"it is larger than {_MAX_RECORD_BYTES >> 30} GiB")
            file.seek(0)
            record = record_from_json(file.read(), kind)
    except MemoryError:
        raise BrokenRecord(folder.label(path), "it is too large for this machine's memory.") from None
    except (ParseError, UnicodeDecodeError) as error:
        cause = f"it cannot be read ({str(error)[:200].rstrip('.')}). Restore it from a good copy."
        raise BrokenRecord(folder.label(path), cause) from None
    version = getattr(record, "format", FORMAT)
    if version > FORMAT:
        cause = f"it has format {version}, and this version reads format {FORMAT}. Upgrade Counterfoil."
        raise BrokenRecord(folder.label(path), cause)
    if version < 1:
        raise BrokenRecord(folder.label(path), "it names no format. Restore it from a good copy.")
    return record
