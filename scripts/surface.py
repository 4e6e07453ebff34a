"""Lists what programs are written against, apart from the protos: one line for each name.

A line that ends in " required" is something that a caller must give.
"""

import inspect
import json
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any, get_args

import typer
from fastapi.openapi.utils import get_openapi

import counterfoil
from counterfoil.cli.main import COMMANDS, app, load_command
from counterfoil.formats.checks import plugins
from counterfoil_console.api.routes import router

SCHEMAS = Path(__file__).resolve().parents[1] / "schemas"
REQUIRED = " required"
_INTERNAL = ("source", "gate", "folder", "of_folder", "of_dry_run", "target", "queries", "on_estimate")
_PLUGINS = ("Evidence", "Outcome", "PluginCheck")


def _named(name: str, *, required: bool) -> list[str]:
    return [name, name + REQUIRED] if required else [name]


def _commands(command: Any, name: str) -> Iterator[str]:
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        # An argument is known by its place.
        words = [f"#{arguments.index(each) + 1}"] if each in arguments else [*each.opts, *each.secondary_opts]
        for word in words:
            yield from _named(f"{name} {word}", required=each.required)
            choices = get_args(each.type_descriptor.annotation)
            yield from (f"{name} {word}={choice}" for choice in choices if isinstance(choice, str))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _fields(schema: Any, name: str, whole: Any, within: tuple[str, ...] = ()) -> Iterator[str]:
    """By their paths in a document, since no user sees the name of a class."""
    if not isinstance(schema, dict):
        return
    if (reference := schema.get("$ref")) and reference not in within:
        target = whole
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from _fields(target, name, whole, (*within, reference))
    yield from (f"{name}={value}" for value in schema.get("enum", ()))
    for field, inner in schema.get("properties", {}).items():
        yield f"{name}.{field}"
        yield from _fields(inner, f"{name}.{field}", whole, within)
    members = [schema.get("items"), schema.get("additionalProperties")]
    for inner in (*members, *schema.get("patternProperties", {}).values()):
        yield from _fields(inner, f"{name}.*", whole, within)
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _fields(inner, name, whole, within)


def _routes() -> Iterator[str]:
    whole = get_openapi(title="API", version="1", routes=router.routes)
    for path, methods in whole["paths"].items():
        for method, route in methods.items():
            yield (name := f"{method.upper()} {path}")
            for each in route.get("parameters", ()):
                yield from _named(f"{name} {each['name']}", required=each["required"])
            for part, body in {"body": route.get("requestBody", {}), **route["responses"]}.items():
                if part == "422":
                    continue
                for content in body.get("content", {}).values():
                    yield from _fields(content.get("schema"), f"{name} {part}", whole)


def _public(name: str, thing: Any) -> Iterator[str]:
    """With its members, or the arguments that it takes."""
    yield name
    if inspect.isfunction(thing):
        for each in inspect.signature(thing).parameters.values():
            if each.kind is each.VAR_KEYWORD:
                options = get_args(each.annotation)[0].__annotations__
                yield from (f"{name} {option}" for option in options)
            elif each.name != "self":
                yield from _named(f"{name} {each.name}", required=each.default is each.empty)
    elif inspect.isclass(thing):
        members = dict.fromkeys(vars(thing).get("__annotations__", ())) | dict(vars(thing))
        for member, value in members.items():
            if member[0] != "_" and member not in _INTERNAL:
                yield from _public(f"{name}.{member}", value)


def _python() -> Iterator[str]:
    for word in counterfoil.__all__:
        yield from _public(f"counterfoil.{word}", getattr(counterfoil, word))
    for part in ("runs", "ledger", "reviews", "decisions", "baselines"):
        yield from _public(f"counterfoil.Client.{part}", type(getattr(counterfoil.Client(), part)))
    for word in _PLUGINS:
        kind, name = getattr(plugins, word), f"{plugins.__name__} {word}"
        yield name
        own = (each for each in kind.__mro__ if each.__module__.startswith("counterfoil."))
        yield from (f"{name}.{member}" for each in own for member in vars(each) if member[0] != "_")
    for place, each in enumerate(inspect.signature(plugins.Outcome).parameters.values(), 1):
        name = f"{plugins.__name__} Outcome #{place}:{each.name}"
        yield from _named(name, required=each.default is each.empty)


def surface() -> set[str]:
    command_line = typer.main.get_group(app)
    command_line.commands.update({name: load_command(name) for name in COMMANDS})
    found = {*_commands(command_line, "counterfoil"), *_routes(), *_python()}
    for path in SCHEMAS.glob("*.schema.json"):
        schema = json.loads(path.read_bytes())
        found.update(_fields(schema, f"file {path.name.partition('.')[0]}", schema))
    return found


def breaks(released: Set[str], now: Set[str]) -> list[str]:
    """What has gone, and what must now be given to something that did without it."""
    gone = [f"gone: {line}" for line in released - now if not line.endswith(REQUIRED)]
    demanded = (line for line in now - released if line.endswith(REQUIRED))
    return sorted(gone + [f"new: {line}" for line in demanded if line.rsplit(" ", 2)[0] in released])
