"""One program on three image models, as three agents."""

from counterfoil.project.load import Project
from counterfoil.worker.gate.conditions import policies_of


def policies(project):
    loaded = Project.at(project.root)
    return policies_of(loaded, loaded.suite(project.suite))


def test_each_agent_buys_from_its_own_model_at_its_own_price(project):
    project.only_cases("studio-image")
    before, config = policies(project), project.read("counterfoil.yaml")
    usual = config["agents"]["mine"]
    openai = config["providers"]["openai"]
    openai["prices"].append({"model": "gpt-image-2", "kind": "image", "each": "0.10"})
    config["providers"]["locked"] = openai | {"profile": "openrouter", "key_env": "REVOKED_KEY"}
    project.env["REVOKED_KEY"] = "sk-revoked-0000000000"
    config["agents"] = {
        "usual": usual,
        "other": usual | {"roles": {"studio_image": {"provider": "openai", "model": "gpt-image-2"}}},
        "locked-out": usual | {"roles": {"studio_image": {"provider": "locked", "model": "gpt-image-2"}}},
    }
    project.write("counterfoil.yaml", config)
    # A baseline from before these agents stays comparable.
    assert policies(project) == before
    assert "at most 0.24 USD" in project("run", project.suite, expect=2).stderr

    result = project.run(expect=3)
    bought = {
        agent: [
            (each["request"]["model"], each["charge_micros"]) for each in result.bundle(agent)["submissions"]
        ]
        for agent in config["agents"]
    }
    assert bought == {
        "usual": [("gpt-image-2.6-flare", "40000")],
        "other": [("gpt-image-2", "100000")],
        "locked-out": [],
    }
    assert [result.outcome(agent, "studio-image")[:2] for agent in config["agents"]] == [
        ("pass", None),
        ("pass", None),
        ("invalid", "not_ready"),
    ]
    (pairing,) = project("compare", result.run_id, "--rename-agent", "usual=other", "--json").json["pairings"]
    assert pairing["participant_changes"] == ["roles"]
    assert (pairing["cost"]["baseline_mean"], pairing["cost"]["candidate_mean"]) == ("0.04", "0.10")
