"""Inspects what joins a folder after it is sealed: later judgments, gates and semantic shadows.

evidence.json cannot list these, so each is held against the digests that it carries itself.
"""

from counterfoil.errors import InputError
from counterfoil.formats.scores import blended_score
from counterfoil.formats.semantic import CONTEXT_FILE, PACKET_FILE, SHADOW_FOLDER, shadow_folder
from counterfoil.identity import derived_id, digest_of_record
from counterfoil.reports import layout
from counterfoil.reports.folder import gate_fault, judgment_fault, rejudgment_fault
from counterfoil.reports.rereading import Kind, Rereader
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.comparison_pb2 import Gate, Rejudgment
from counterfoil.v1.judge_pb2 import Judgment, SemanticPacket
from counterfoil.v1.run_pb2 import Manifest, PlannedTrial


def check_judgment(
    reader: Rereader, path: str, judgment: Judgment, manifest: Manifest, planned: PlannedTrial
) -> None:
    bundle_path = layout.bundle_path(manifest, planned)
    if fault := judgment_fault(judgment, planned):
        reader.note(path, Kind.INCONSISTENT, fault)
    if reader.digest(bundle_path) not in (None, judgment.bundle_digest):
        reader.note(path, Kind.INCONSISTENT, f"it judges other bytes than those of {bundle_path}.")


def check_additions(reader: Rereader, manifest: Manifest, sealed: list[Judgment]) -> None:
    judgments, known = list(sealed), set[str]()
    _check_gate(reader, manifest, layout.FIRST)
    for number in _numbers(reader):
        judgments += _check_rejudgment(reader, manifest, number)
        _check_gate(reader, manifest, number)
        names = (layout.REJUDGMENT, layout.GATE, *layout.REPORTS.values())
        known.update(layout.of_judgment(number, name) for name in names)
    for judgment in judgments:
        if judgment.HasField("semantic"):
            known.update(_check_shadow(reader, judgment))
    for path in set(reader.present(layout.JUDGMENTS, SHADOW_FOLDER)) - known:
        reader.note(path, Kind.UNLISTED, "it is in the folder, and belongs to none of its judgments.")


def _numbers(reader: Rereader) -> list[int]:
    try:
        numbers = layout.later_numbers(reader.folder)
    except InputError:
        reader.note(layout.JUDGMENTS, Kind.OUTSIDE, "it points outside the run's folder, and was not opened.")
        return []
    for number in numbers:
        if number - 1 not in (layout.FIRST, *numbers):
            missing = layout.of_judgment(number - 1, layout.REJUDGMENT)
            reader.note(missing, Kind.MISSING, f"there is a judgment {number}, and none before it.")
    return numbers


def _has_its_id(judgment: Judgment) -> bool:
    content = Judgment()
    content.CopyFrom(judgment)
    content.ClearField("id")
    return judgment.id == derived_id("jdg", digest_of_record(content))


def _check_rejudgment(reader: Rereader, manifest: Manifest, number: int) -> list[Judgment]:
    path = layout.of_judgment(number, layout.REJUDGMENT)
    record = reader.read(path, Rejudgment)
    if record is None:
        return []
    if fault := rejudgment_fault(record, manifest, number):
        reader.note(path, Kind.INCONSISTENT, fault)
    for judgment, planned in zip(record.judgments, manifest.trials, strict=False):
        check_judgment(reader, path, judgment, manifest, planned)
        if not _has_its_id(judgment):
            reader.note(path, Kind.CHANGED, f"its judgment of {planned.trial_id} is not what its id covers.")
    return list(record.judgments)


def _check_gate(reader: Rereader, manifest: Manifest, number: int) -> None:
    path = layout.of_judgment(number, layout.GATE)
    gate = reader.read(path, Gate) if reader.has(path) else None
    if gate is not None and (fault := gate_fault(gate, manifest, number)):
        reader.note(path, Kind.INCONSISTENT, fault)


def _scores_follow(packet: SemanticPacket, judgment: Judgment) -> bool:
    share_met = sum(each.met for each in packet.criteria) / len(packet.criteria)
    return (packet.share_met, packet.blended_score) == (share_met, blended_score(judgment, share_met))


def _check_shadow(reader: Rereader, judgment: Judgment) -> list[str]:
    context, path = (f"{shadow_folder(judgment)}/{name}" for name in (CONTEXT_FILE, PACKET_FILE))
    # A shadow need not have been cast.
    packet = reader.read(path, SemanticPacket) if reader.has(context) or reader.has(path) else None
    if packet is not None:
        reader.check_bytes(ArtifactRef(relative_path=context, digest=packet.context_digest), path)
        if packet.judgment_id != judgment.id:
            reader.note(path, Kind.INCONSISTENT, f"it is not the shadow of judgment {judgment.id}.")
        elif packet.criteria and not _scores_follow(packet, judgment):
            reader.note(path, Kind.INCONSISTENT, "its scores are not what its criteria give.")
    return [context, path]
