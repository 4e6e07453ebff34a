"""Agents that know nothing of Counterfoil, in open cases: two frameworks and a bare model."""

from decimal import Decimal

import pytest

from tests.support.evaluations import outcomes, providers_at
from tests.support.model_servers import MODEL_KEY, Director

PASS = ("pass", None, None)
FRAMEWORKS = ("with_pydantic_ai", "with_agents_sdk")


@pytest.fixture
def director(evaluation):
    evaluation.env["MODEL_KEY"] = MODEL_KEY
    with Director(director=None, critic=None, coder=None) as model:
        model.providers = providers_at(evaluation.practice.url) | {"local": model.provider}
        yield model


@pytest.mark.parametrize("samples", [1])
def test_two_frameworks_each_make_an_image_and_then_a_video(evaluation, director, samples):
    environment = {"MODEL_URL": director.provider["base_url"]}
    agents = {name: {"command": ["$PYTHON", f"{name}.py"], "env": environment} for name in FRAMEWORKS}
    outputs = {"still": {"kind": "image"}, "ad": {"kind": "video"}}
    checks = [{"media": {"output": "ad", "seconds": 5}}, {"purchases": {"sent": 2, "refused": 0}}]
    evaluation.write(
        samples, agents, outputs=outputs, checks=checks, providers=director.providers, trial_budget=1
    )
    result = evaluation.run()
    for name in FRAMEWORKS:
        assert list(outcomes(result, name).values()) == [PASS] * samples
    assert sum(Decimal(line["amount"]) for line in evaluation.practice.bill()) == Decimal("0.78") * samples
    assert len(director.usages) == 6 * samples
    tokens = sum(sum(usage.values()) for usage in director.usages)
    assert result.summary["usage"]["participant"]["tokens"] == tokens


def test_a_bare_model_buys_with_its_shell_and_another_model_judges(evaluation, director):
    evaluation.write(
        2,
        {"bare": {"model": "director", "provider": "local"}},
        checks=[{"judged": "It shows {{Prompt}}."}],
        providers=director.providers,
        reviewers={"eyes": {"model": "critic", "provider": "local", "perceives": ["image_seen"]}},
    )
    result = evaluation.run(expect=1)
    assert outcomes(result, "bare") == {"s1": PASS, "s2": ("fail", "output_rejected", "model")}
    assert len(evaluation.practice.bill()) == 2
    assert result.summary["usage"]["review"]["tokens"] > 0
