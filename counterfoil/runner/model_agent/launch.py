"""The built-in agent's settings, from its entry in counterfoil.yaml. The agent itself never imports this."""

from counterfoil.errors import InputError
from counterfoil.formats.agents import Agent
from counterfoil.providers.setup import Setup
from counterfoil.runner.model_agent.settings import Settings

_OWN_FIELDS = ("model", "messages", "tools", "stream")
_LONGEST_SILENCE = 10


def settings_for(agent: Agent, setup: Setup, idle_timeout_seconds: float) -> Settings:
    """Raises InputError if the entry cannot work."""
    assert agent.model is not None
    assert agent.provider is not None
    for name in _OWN_FIELDS:
        if name in agent.options:
            raise InputError(f"The built-in agent sets `{name}` itself. Remove it from `options`.")
    endpoint = setup.chat_endpoint(agent.provider)
    return Settings(
        model=agent.model,
        base_url=endpoint.base_url,
        key_variable=endpoint.key_variable,
        options=agent.model_dump(mode="json")["options"],
        heartbeat_seconds=min(idle_timeout_seconds / 4, _LONGEST_SILENCE),
    )
