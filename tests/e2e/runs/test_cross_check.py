"""Any sign of a purchase that the ledger lacks freezes the channel, until a person has looked."""

from tests.support.programs import BARE_PYTHON

STRANGE = ["strange-task", "strange-intent", "strange-reply"]


def test_a_sign_freezes_its_channel_and_true_words_do_not(lone_project):
    project = lone_project
    project.only_cases("studio-image", "product-clip")
    project.configure(
        isolation="keys_only",
        agents={says: {"command": [*BARE_PYTHON, "talker.py", says]} for says in [*STRANGE, "true-things"]},
    )
    result = project.run(expect=3)

    assert result.outcome("true-things", "product-clip")[0] == "pass"
    for agent in STRANGE:
        assert result.outcome(agent, "product-clip") == ("invalid", "channel_frozen", "unknown")
        assert len(result.record(agent, "product-clip")["turns"][0]["signs"]) == 1
    assert [line["kind"] for line in project.practice.bill()].count("video") == 1
    freezes = project("ledger", "balance", "--json").json["freezes"]
    assert sorted((each["agent_id"], each["kind"], each["cause"]) for each in freezes) == [
        (agent, "video", "cross_check") for agent in sorted(STRANGE)
    ]
    assert "0f8c2d1e-5b7a-4c69" in project("ledger", "balance").stdout

    project("ledger", "unfreeze", "--reason", "The provider's dashboard shows no such task.")
    assert project("ledger", "balance", "--json").json["freezes"] == []
    assert "frozen" in project("ledger", "history").stdout
