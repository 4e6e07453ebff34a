"""Tools and features that a provider runs inside a model call, and bills apart from its tokens.

They are recognised here alone. A request that has one is refused, and an unknown tool counts as one.
"""

from collections.abc import Iterator

from counterfoil.providers.patterns import matches
from counterfoil.providers.routes import Dialect
from counterfoil_submitter.model_calls.json_values import (
    Json,
    camel_case,
    generation_configs,
    in_snake_or_camel_case,
    object_in,
    objects_in,
)

# The caller runs these itself.
_OPENAI_TOOLS = ("function", "custom", "apply_patch", "local_shell", "computer", "computer_use_preview")
_ANTHROPIC_TOOLS = ("custom", "bash_*", "text_editor_*", "computer_*", "memory_*", "browser_toolset_*")
_GEMINI_TOOLS = ("functionDeclarations", "computerUse")

_OPENAI_FIELDS = {
    "background": "background mode",
    "deferred": "background mode",
    "web_search_options": "web search",
    "search_parameters": "web search",
    "enable_search": "web search",
    "audio": "audio output",
    "prompt": "a stored prompt, which may have paid tools",
    "preset": "a preset, which may have paid tools",
    "extra_body": "`extra_body`, which may have paid tools",
}
_ANTHROPIC_FIELDS = {"mcp_servers": "remote MCP servers", "container": "a code container"}
_FREE_PLUGINS = ("response-healing", "context-compression")


def _tool(name: object) -> str:
    return f"the tool {str(name)[:60]!r}"


def _enabled_features(body: Json, meanings: dict[str, str]) -> Iterator[str]:
    # An empty object turns web search on.
    return (meaning for name, meaning in meanings.items() if body.get(name) not in (None, False, []))


def _media_output(modalities: object) -> Iterator[str]:
    for modality in modalities if isinstance(modalities, list) else [modalities]:
        if modality is not None and str(modality).lower() != "text":
            yield f"{str(modality)[:20].lower()} output"


def _plugins(body: Json) -> Iterator[str]:
    for plugin in objects_in(body.get("plugins")):
        if plugin.get("enabled") is not False and plugin.get("id") not in _FREE_PLUGINS:
            yield f"the plugin {str(plugin.get('id'))[:60]!r}"


def _openai_tools(holder: Json) -> Iterator[str]:
    for tool in objects_in(holder.get("tools")):
        kind = tool.get("type", "function")
        local = (kind == "shell" and object_in(tool.get("environment")).get("type", "local") == "local") or (
            kind == "tool_search" and tool.get("execution") == "client"
        )
        if kind == "namespace":
            yield from _openai_tools(tool)
        elif not (local or kind in _OPENAI_TOOLS):
            yield _tool(kind)


def _openai(body: Json) -> Iterator[str]:
    yield from _enabled_features(body, _OPENAI_FIELDS)
    yield from _media_output(body.get("modalities"))
    yield from _plugins(body)
    for holder in (body, *objects_in(body.get("input"))):
        yield from _openai_tools(holder)


def _anthropic(body: Json) -> Iterator[str]:
    yield from _enabled_features(body, _ANTHROPIC_FIELDS)
    yield from _plugins(body)
    for tool in objects_in(body.get("tools")):
        if not matches(str(tool.get("type") or "custom"), _ANTHROPIC_TOOLS):
            yield _tool(tool["type"])


def _gemini(body: Json) -> Iterator[str]:
    for tool in objects_in(body.get("tools")):
        used = (name for name, settings in tool.items() if settings is not None)
        yield from (_tool(name) for name in used if camel_case(name) not in _GEMINI_TOOLS)
    for modalities in in_snake_or_camel_case(generation_configs(body), "response_modalities"):
        yield from _media_output(modalities)


def paid_feature(dialect: Dialect, body: Json) -> str | None:
    """The first, in words."""
    return next({"anthropic": _anthropic, "gemini": _gemini}.get(dialect, _openai)(body), None)
