"""Inspect AI's side of the evaluations: each answer must have a word in it."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate


def answer(*_: object) -> ModelOutput:
    """With its usage, or the mock model would download a tokenizer to count it."""
    output = ModelOutput.from_content("mockllm", "Default output")
    output.usage = ModelUsage(input_tokens=5, output_tokens=2, total_tokens=7)
    return output


@task
def words(count: int = 1) -> Task:
    samples = [
        Sample(id=number + 1, input=f"Say output {number}.", target="output") for number in range(count)
    ]
    model = get_model("mockllm/model", custom_outputs=answer)
    return Task(dataset=samples, solver=generate(), scorer=includes(), model=model)
