"""Builds a lane in any state from a few words, and reads the rules' results back as words."""

import io
import json
from functools import cache

from counterfoil.formats.config import parse_config
from counterfoil.identity import digest_of_bytes
from counterfoil.suites.registry import load_registry
from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef, Tree
from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil.v1.ledger_pb2 import Allowance
from counterfoil.v1.names import value_of, word_of
from counterfoil.v1.run_terms import AGENT_NATIVE, HOST_CONTROLLED
from counterfoil.v1.runner_pb2 import TurnReport
from counterfoil_dispatcher.rules import agent_inputs, trials
from counterfoil_dispatcher.rules.frozen_run import FrozenRun
from counterfoil_dispatcher.rules.step import Step

# A workflow has 10 turns and 600 seconds.
SUITE = """
format: 1
version: "1"
cases: [ad, poster, frame, essay, audit, refuse, quiz]
budgets: {default: {turns: 10, minutes: 10, total_tokens: 1000}, negatives: {cases: NEGATIVES}}
"""
FILES = {
    "photo.png": "photo",
    "golden.png": "golden",
    "rubrics/good.yaml": "criteria: {good: {judged: It is good.}}",
    "rubrics/sound.yaml": "criteria: {sound: {judged: It is sound.}}",
    "cases/ad/case.yaml": """
        prompt: {text: Make an ad.}
        inputs: {photo: {file: photo.png}, still: {from: ad/image}}
        items:
          image: {kind: image, role: image, uses: [photo], review: {plan: sound, output: good}}
          video: {kind: video, role: video, uses: [still], params: {seconds: 5}}
        deliver: [notes.md, out/]
    """,
    "cases/poster/case.yaml": """
        prompt: {text: Make a poster.}
        inputs: {still: {from: ad/image, golden: golden.png}, draft: {from: poster/poster}}
        items:
          poster: {kind: image, role: image, uses: [still]}
          print: {kind: image, role: image, uses: [draft], review: {output: good, timing: after}}
    """,
    "cases/frame/case.yaml": """
        prompt: {text: Frame it.}
        inputs: {poster: {from: poster/poster}, clip: {from: ad/video, required: true}}
        items: {frame: {kind: image, role: image, uses: [clip]}, mat: {kind: image, role: image}}
    """,
    "cases/essay/case.yaml": """
        prompt: {text: Write.}
        deliver: [essay.md, self_assessment.json]
        tool_timeout_seconds: 30
        subject: {id: node, from: "2026-01-01T00:00:00Z", to: "2026-01-02T00:00:00Z"}
    """,
    "cases/audit/case.yaml": "{prompt: {text: Audit.}, host_only: true}",
    "cases/refuse/case.yaml": "{prompt: {text: Refuse.}, items: {image: {kind: image, role: image}}}",
    "cases/quiz/case.yaml": "{prompt: {text: Quiz.}, dataset: rows.csv, deliver: [self_assessment.json]}",
    "cases/quiz/rows.csv": "sample_id,thing\none,cup\n",
    "open.yaml": "{prompt: Draw., trial_minutes: 10, outputs: {ad: {kind: image}}}",
    "rows.yaml": '{dataset: [{sample_id: sample, thing: cup}], prompt: "Draw {{thing}}."}',
    "named.yaml": "{prompt: Draw., outputs: {ad: {kind: image}, logo: {file: logo.png}}}",
}
CONFIG = parse_config(b"""
providers: {fal: {}, ark: {}}
roles: {image: {provider: fal, model: painter}, video: {provider: ark}}
agents: {mine: {command: [cat, "{{thing}}"]}, painter: {generate: painter, provider: fal}}
""").value
PHOTO = digest_of_bytes(b"photo")
EPOCH = 7


class MemoryFiles(dict):
    def label(self, path):
        return path

    def exists(self, path):
        return path in self

    def open(self, path):
        return io.BytesIO(self[path].encode())

    def ref(self, path):
        return ArtifactRef(relative_path=path, digest=digest_of_bytes(self[path].encode()))


@cache
def registry(suite_id="suite", settings="", negatives="[refuse]"):
    suite = SUITE.replace("NEGATIVES", negatives) + settings
    return load_registry(MemoryFiles(FILES | {"suites/suite.yaml": suite}), suite_id)


def blocker(words, **fields):
    """From "code/owner"."""
    code, _, owner = words.partition("/")
    return run_pb2.Blocker(code=code, owner=value_of(run_pb2.Owner, owner or "unspecified"), **fields)


def cause(found):
    """As "code/owner", or None where there is none."""
    if found is None or not found.code:
        return None
    return f"{found.code}/{word_of(run_pb2.Owner, found.owner)}" if found.owner else found.code


def status(item):
    """Such as "done", or "blocked:not_bought/model"."""
    word = word_of(run_pb2.ItemStatus, item.status)
    return f"{word}:{cause(item.blocker)}" if item.HasField("blocker") else word


def statuses(step):
    return " ".join(map(status, step.trial.items))


def phase(step):
    return word_of(run_pb2.Phase, step.trial.phase)


def describe(action):
    """Such as "OpenTurn execute_item image"."""
    words = [type(action).__name__]
    if hasattr(action, "phase"):
        words.append(word_of(run_pb2.Phase, action.phase))
    if getattr(action, "item", None):
        words.append(action.item.id)
    if getattr(action, "blocker", None):
        words.append(cause(action.blocker))
    if hasattr(action, "refusal"):
        words.append(word_of(purchase_pb2.RefusalReason, action.refusal.reason))
    return " ".join(words)


def _set_items(trial, words):
    for item, word in zip(trial.items, words.split(), strict=False):
        name, _, why = word.partition(":")
        item.status = value_of(run_pb2.ItemStatus, name)
        if why:
            item.blocker.CopyFrom(blocker(why, detail=why, evidence_refs=["why"]))
        if name in ("done", "output_in_review", "review_after", "recovered"):
            item.outputs.add(relative_path=f"outputs/{item.id}-1.png", digest=f"bytes of {item.id}")


def _add_turns(step, words):
    """Each is its ending or "open", then any of ":phase that it reported" and "@item"."""
    for word in words.split():
        word, _, item_id = word.partition("@")
        ending, _, reported = word.partition(":")
        step.trial.turns.add(
            ending=value_of(run_pb2.Ending, "unspecified" if ending == "open" else ending),
            reported_phase=value_of(run_pb2.Phase, reported or "unspecified"),
            item_id=item_id,
            phase=run_pb2.PHASE_EXECUTE_ITEM if item_id or step.is_plain else run_pb2.PHASE_PREPARE,
        )
    step.workflow.turn_epoch = EPOCH


def lane(
    case="ad",
    *,
    items="",
    turns="",
    attempts="",
    seconds=None,
    first=None,
    second=None,
    trial=None,
    workflow=None,
    earlier=None,
    plain=False,
    hosted=False,
    halted=False,
    golden=False,
    started=True,
    agent="mine",
    settings="",
    negatives="[refuse]",
    checks=(),
    inheritance=None,
):
    """A case of the suite, or an evaluation file. `first` and `second` are merged into its items."""
    is_open = case.endswith(".yaml")
    cases = registry(case if is_open else "suite", settings, negatives)
    case_id = "sample" if is_open else case
    spec = run_pb2.RunSpec(
        participants=[{"agent_id": agent, "protocol": "plain" if plain or is_open else "checkpoint"}],
        execution_mode=HOST_CONTROLLED if hosted else AGENT_NATIVE,
        evaluation_profile="full",
        turn_timeout_seconds=300,
        golden=golden,
        cases=[{"case_id": case_id}],
    )
    skills = {agent: [ArtifactRef(relative_path=f"skills/ads/{name}") for name in ("SKILL.md", "run.py")]}
    frozen = FrozenRun(run_pb2.Manifest(spec=spec), run_pb2.Readiness(checks=checks), cases, CONFIG, skills)
    own = Lane(run_id="run", agent_id=agent, repetition=1, inheritance=inheritance)

    def new(each):
        return trials.new_workflow(frozen, own, run_pb2.PlannedWorkflow(id=each, case_ids=[each]), {each})

    finished = {}
    for each, words in (earlier or {}).items():
        finished[each] = new(each).trials[0]
        _set_items(finished[each], words)
    step = Step(frozen, own, EPOCH, finished, new(case_id))
    step.halt = blocker("user_withdrawal") if halted else None
    step.allowance = Allowance(micros=100, declared=True) if is_open else None
    if started:
        step.trial.phase = run_pb2.PHASE_PREPARE
        for ending in (attempts or "unspecified").split():
            step.trial.attempts.add(ending=value_of(run_pb2.Ending, ending))
    _set_items(step.trial, items)
    _add_turns(step, turns)
    step.trial.seconds.update(seconds or {})
    step.workflow.active_seconds = sum((seconds or {}).values())
    for item, fields in zip(step.trial.items, (first, second), strict=False):
        item.MergeFrom(run_pb2.Item(**fields or {}))
    step.trial.MergeFrom(run_pb2.Trial(**trial or {}))
    step.workflow.MergeFrom(type(step.workflow)(**workflow or {}))
    return step


def files(*paths):
    return [ArtifactRef(relative_path=path, digest=f"bytes of {path}", size=1) for path in paths]


def paths(refs):
    return sorted(ref.relative_path for ref in refs)


def report(ending="completed", *left, **fields):
    return TurnReport(ending=value_of(run_pb2.Ending, ending), workspace=Tree(files=files(*left)), **fields)


def checkpoint(step, reported, /, **fields):
    if reported == "BLOCKED":
        fields["blocker"] = {"reason": "no way", "evidence": "a log"}
    return json.dumps(agent_inputs.checkpoint_identity(step) | {"phase": reported} | fields).encode()


def refusal(reason, **fields):
    return purchase_pb2.Refusal(id="ref", reason=value_of(purchase_pb2.RefusalReason, reason), **fields)


def submission(outcome, **fields):
    """Settled, unless it says otherwise."""
    fields = {"id": "sub", "settled": True} | fields
    return purchase_pb2.Submission(outcome=value_of(purchase_pb2.Outcome, outcome), **fields)


def image_request(**changes):
    """One that fits the image of case `ad`."""
    fitting = {"provider": "fal", "model": "painter", "kind": "image", "params": {"count": "1"}}
    return fitting | {"inputs": [PHOTO], "content_sha256": "image request"} | changes


def video_request(**changes):
    fitting = {"provider": "ark", "model": "any", "kind": "video", "params": {"count": "1", "seconds": "5"}}
    return fitting | {"inputs": ["bytes of image"], "content_sha256": "video request"} | changes
