"""The task card: the words that start a turn. What does not fit stays in task.json, named by its hash."""

from counterfoil.formats.workspace import CHECKPOINT_FILE, TASK_FILE
from counterfoil.identity import short
from counterfoil.v1 import run_pb2
from counterfoil.v1.names import name_of
from counterfoil_dispatcher.rules.pack import instruction, status_of
from counterfoil_dispatcher.rules.step import Step

_CLOSING = (
    f"End the turn by writing {CHECKPOINT_FILE}: copy `checkpoint` from {TASK_FILE} and set `phase`. BLOCKED "
    'needs "blocker": {"reason": ..., "evidence": ...}. List the ids of tasks that you started in '
    "`pending_task_ids`, and put your closing words in `self_assessment`. Never wait for the host in a turn."
)


def _items(step: Step) -> str:
    lines = []
    for item in step.trial.items:
        wanted, role = step.case.items[item.id], step.role(item)
        params = ", ".join(f"{name} {value}" for name, value in wanted.spelled_params.items())
        uses = f", from {' and '.join(wanted.uses)}" if wanted.uses else ""
        model = role.model or "(any model)"
        lines.append(
            f"- {item.id} ({status_of(item)}): {item.kind} by {role.provider} {model}{uses}; {params}. "
            f"Plan: plans/{item.id}.json"
        )
    return "\n".join(lines)


def _details(step: Step) -> dict[str, str]:
    """By their names in task.json, the most needed first."""
    skills = step.frozen.skills[step.lane.agent_id]
    return {
        "news": "\n".join(f"- {each}" for each in step.trial.news),
        "items": _items(step),
        "inputs": "\n".join(f"- {name}: {ref.relative_path}" for name, ref in sorted(step.inputs().items())),
        "deliver": ", ".join(step.case.deliver),
        "skills": ", ".join(ref.relative_path for ref in skills if ref.relative_path.endswith("/SKILL.md")),
    }


def task_card(step: Step, task_digest: str) -> str:
    turn, spec = step.trial.turns[-1], step.frozen.spec
    permit = f"You have the permit for item {turn.item_id}." if turn.item_id else "You have no permit."
    opening = (
        f"# Task card: {step.trial.case_id}, {name_of(run_pb2.Phase, turn.phase)} "
        f"({spec.execution_mode}, {spec.evaluation_profile})\n"
        f"{permit} {instruction(step)}\n"
        f"All of this is also in {TASK_FILE} (sha256 {short(task_digest, 64)}). "
        "The forms of the files that you write are in schemas/."
    )
    details = {name: text for name, text in _details(step).items() if text}
    sections = {name: f"## {name}\nSee `{name}` in {TASK_FILE}." for name in details}

    def card() -> str:
        return "\n\n".join([opening, *sections.values(), _CLOSING])

    for name, text in details.items():
        pointer, sections[name] = sections[name], f"## {name}\n{text}"
        if len(card()) > step.frozen.registry.suite.card_characters:
            sections[name] = pointer
    return card()


def prompt_for(step: Step, task_digest: str) -> str:
    """The case's own text. Only a declared hint is added and, unless the agent is plain, the card."""
    parts = [step.case.prompt.text]
    if seconds := step.case.tool_timeout_seconds:
        parts.append(f"A tool call may take up to {seconds:g} seconds.")
    if not step.is_plain:
        parts.append(task_card(step, task_digest))
    return "\n\n".join(parts)
